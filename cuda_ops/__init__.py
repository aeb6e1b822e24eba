"""Quadrants kernels for CPU and CUDA: tensors in, tensors out."""

import inspect
import os

os.environ.setdefault("ENABLE_QUADRANTS_HEADER_PRINT", "0")  # Read when Quadrants is imported.
# Each of its decorators asks `inspect` for the source of an import frame. Unless told, that searches all modules.
inspect.modulesbyfile.setdefault("<frozen importlib._bootstrap>", "importlib._bootstrap")
