"""Hydra configs. The groups mirror the code."""
