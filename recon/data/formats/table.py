"""Points as rows of text: XYZ, CSV and TXT."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from recon.data.formats.assembly import (
    COLOR_NAMES,
    NORMAL_NAMES,
    POSITION_NAMES,
    FormatError,
    column_key,
    from_named_columns,
)
from recon.data.formats.text import open_text
from recon.data.formats.unnamed_columns import from_unnamed_columns
from recon.geometry import Mesh, PointCloud

_NUM_LINES_EXAMINED = 1000
_PADDING = ' \t\n,;|"\x1a\xa0'
_COMMENTS = ("#", "//", "%")
_NUMBER = re.compile(r"""[\s"']*[-+]?(\d*[.,]?\d+\.?(e[-+]?\d+)?|nan|inf)([\s"',;|]|$)""", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_KNOWN_KEYS = set(chain(*POSITION_NAMES, *NORMAL_NAMES, *COLOR_NAMES))

Line = tuple[int, str]  # Its number, from 1, and its text.


def read_table(path: Path) -> Mesh | PointCloud:
    with open_text(path) as file:
        lines = (line for line in enumerate(file, 1) if line[1].strip(_PADDING))
        first_lines = list(islice(lines, _NUM_LINES_EXAMINED))
        preamble, names = _read_preamble([text for _, text in first_lines])
        first_rows = [line for line in first_lines[len(preamble) :] if not line[1].startswith(_COMMENTS)]
        if not first_rows:
            raise FormatError("it has no rows of numbers. Give one point a line, as x y z.")
        separator = _find_separator(first_rows)
        used = [index for index, name in enumerate(names) if column_key(name) in _KNOWN_KEYS]
        table = _parse(chain(first_rows, lines), separator, used or None)

    counts = [int(text) for text in preamble[-1:] if text.strip().isdecimal()]
    if counts and counts[0] > len(table):
        raise FormatError(
            f"it is cut short, at {len(table):,} of {counts[0]:,} points. Copy or export it again."
        )
    width = len(_split(first_rows[0][1], separator))
    if names and len(names) != width:
        raise FormatError(
            f"its header has {len(names)} columns, but line {first_rows[0][0]} has {width}. Match them."
        )
    if names:
        return from_named_columns({names[index]: column for index, column in zip(used, table.T, strict=True)})
    if (
        width > 3
        and preamble
        and len(_split(preamble[-1], separator)) == width
        and not _is_prose(preamble[-1])
    ):
        raise FormatError(
            f"its header '{preamble[-1].strip()[:60]}' lacks x, y or z. Name the coordinates so."
        )
    return from_unnamed_columns(table)


def _read_preamble(lines: list[str]) -> tuple[list[str], list[str]]:
    """The titles, comments, header and point count before the first row, and the header's names if any."""
    names: list[str] = []
    for index, text in enumerate(lines):
        is_comment = text.startswith(_COMMENTS)
        if not is_comment and not text.strip(_PADDING).isdecimal() and (names or _NUMBER.match(text)):
            return lines[:index], names
        text = re.sub(r"\s*[(\[].*?[)\]]", "", text.lstrip("#/%"))  # Units.
        fields = _split(text, next((mark for mark in ";|\t," if mark in text), None))
        if any({column_key(field) for field in fields} >= set(keys) for keys in POSITION_NAMES):
            names = (
                [] if is_comment and _is_prose(text) and column_key(fields[0]) not in _KNOWN_KEYS else fields
            )
    return lines, names


def _is_prose(text: str) -> bool:
    return text.startswith(_COMMENTS) or ":" in text or bool(re.fullmatch(r"[^,;|\t]*[,;|\t]{2,}\s*", text))


def _find_separator(rows: list[Line]) -> str | None:
    """The mark between fields, or None for any run of blanks."""
    first = _QUOTED.sub("0", rows[0][1]).strip()
    for mark in ";|":
        if mark in first:
            separator: str | None = mark
            break
    else:
        # Commas that are decimal marks leave two numbers with nothing but blanks between them.
        is_blank_separated = all(_NUMBER.fullmatch(field) for field in first.split()[:3]) and re.search(
            r"\d\s+[-+.\d]", first
        )
        separator = (
            ","
            if "," in first and not is_blank_separated
            else "\t"
            if "\t" in first and " " not in first
            else None
        )
        if (
            first.count("\t") >= 2
            and ",\t" not in first
            and re.search(r"[a-df-z] | [a-df-z]", first, re.IGNORECASE)
        ):
            separator = "\t"
    return separator


def _split(text: str, separator: str | None) -> list[str]:
    return _unquote(text).rstrip(_PADDING).split(separator)


def _unquote(text: str) -> str:
    return _QUOTED.sub(lambda field: field[0][1:-1].replace(",", "."), text)


def _parse(lines: Iterable[Line], separator: str | None, columns: list[int] | None) -> np.ndarray:
    """[N, C] float64, without holding the text."""
    number, text = 0, ""

    def clean_rows() -> Iterator[str]:
        nonlocal number, text
        for number, text in lines:  # noqa: B007
            if not text.startswith(_COMMENTS):
                row = (_unquote(text) if '"' in text else text).rstrip(_PADDING)
                yield row if separator == "," else row.replace(",", ".")

    try:
        return np.loadtxt(clean_rows(), delimiter=separator, usecols=columns, ndmin=2)
    except ValueError:
        raise FormatError(
            f"line {number} ('{text.strip()[:80]}') is cut short, or is not a row of plain numbers like the others. "
            "Correct or remove it."
        ) from None
