"""Opening text files as any program saves them."""

import json
from pathlib import Path
from typing import TextIO


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or UTF-32 text, with any line endings. Other bytes are never part of a number."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()
