"""Runs: their stages, folders, checkpoints, logs and Lightning modules."""
