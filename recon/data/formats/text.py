"""Opening text files as any program saves them."""

import json
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or UTF-32 text, with any line endings. Other bytes are never part of a number."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def filled_lines(file: TextIO) -> Iterator[str]:
    return (line for line in file if line.strip(" \t\n\0\x1a"))


def parse_rows(lines: Iterator[str], num_rows: int) -> np.ndarray:
    """The next rows of blank-separated numbers as [num_rows, C] float64. ValueError if they are anything less."""
    with warnings.catch_warnings(action="ignore"):  # Of having no rows.
        rows = np.loadtxt(islice(lines, num_rows), comments=None, ndmin=2)
    if len(rows) < num_rows:
        raise ValueError(f"{len(rows):,} of {num_rows:,} rows")
    return rows
