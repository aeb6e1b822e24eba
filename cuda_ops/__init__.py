"""Quadrants kernels for CPU and CUDA: tensors in, tensors out."""

import os

os.environ.setdefault("ENABLE_QUADRANTS_HEADER_PRINT", "0")  # Read when Quadrants is imported.
