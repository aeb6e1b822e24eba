"""Readers: files and folders in, point clouds and photo scenes out."""
