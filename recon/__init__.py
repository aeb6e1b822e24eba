"""Surfaces from point clouds and posed photos."""
