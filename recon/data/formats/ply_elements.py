"""The tables in a PLY file. Not left to trimesh, which is slow, rounds text and needs lists of one length."""

import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from recon.data.formats.assembly import DAMAGED, FormatError, Polygons
from recon.data.formats.text import filled_lines, open_text, parse_rows

Table = dict[str, np.ndarray | Polygons]

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_TYPES |= {np.dtype(code).name: code for code in "bBhHiIqQefd"}


@dataclass(frozen=True)
class _Property:
    """A column. Types are codes that both NumPy and `struct` know, and only a list has a `length_type`."""

    name: str
    type: str
    length_type: str | None = None


@dataclass(frozen=True)
class _Element:
    name: str
    num_rows: int
    properties: list[_Property] = field(default_factory=list)


def read_elements(path: Path, names: Collection[str]) -> dict[str, Table]:
    """The columns of those named elements that have rows. Floats in text are float64, whatever the header says."""
    tables = {}
    with open_text(path) as file:
        lines = filled_lines(file)
        encoding, elements = _parse_header(lines)
        try:
            if encoding == "ascii":
                for element in elements:
                    if element.name in names:
                        tables[element.name] = _parse_text(lines, element)
                    elif next(islice(lines, element.num_rows - 1, None), None) is None:
                        raise ValueError
                surplus = next(lines, None)
            else:
                content = path.read_bytes()
                header_end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n)", content, re.IGNORECASE)
                if not header_end:
                    raise ValueError
                body = memoryview(content)[header_end.end() :]
                for element in elements:
                    tables[element.name], body = _parse_binary(body, element, _BYTE_ORDERS[encoding])
                surplus = bytes(body).strip(b"\0\r\n ").decode(errors="replace")
        except (ValueError, OverflowError, struct.error):
            raise FormatError(DAMAGED) from None
    if surplus:
        raise FormatError("it holds more than its header declares. Mend the counts there, or export it again.")
    return {name: table for name, table in tables.items() if name in names}


def _parse_header(lines: Iterator[str]) -> tuple[str, list[_Element]]:
    if next(lines, "").strip().lower() != "ply":
        raise FormatError("it is no PLY, as it does not start with 'ply'. Export it as PLY, or correct its suffix.")
    encoding = None
    elements: list[_Element] = []
    for line in lines:
        match line.lower().split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind]))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["end_header"] if encoding:
                return encoding, [element for element in elements if element.num_rows and element.properties]
            case ["format" | "element" | "property", *_]:
                raise FormatError(f"its header line '{line.strip()[:80]}' is cut short or is not valid PLY. Mend it.")
    raise FormatError("its header is cut short, or lacks 'format' or 'end_header'. Copy or export it again.")


def _parse_text(lines: Iterator[str], element: _Element) -> Table:
    """Turn the rows into doubles, and read those as a binary file."""
    if any(column.length_type for column in element.properties):
        numbers = np.fromstring(" ".join(islice(lines, element.num_rows)), sep=" ")
    else:
        numbers = parse_rows(lines, element.num_rows)
    as_doubles = [_Property(column.name, "d", column.length_type and "d") for column in element.properties]
    table, surplus = _parse_binary(numbers.data.cast("B"), replace(element, properties=as_doubles), "=")
    if surplus:
        raise ValueError
    for column in element.properties:
        values = table[column.name]
        # Whole colours of 1 are nearly black, unlike floats of 1.
        if isinstance(values, np.ndarray) and column.type not in "efd" and (abs(values) < 2**63).all():
            table[column.name] = values.astype(np.int64) if (values == values.round()).all() else values
    return table


def _parse_binary(body: memoryview, element: _Element, order: str) -> tuple[Table, memoryview]:
    """An element's columns, and the rest of the file."""
    if element.num_rows > len(body):
        raise ValueError
    # Most files have rows of one size, which are views with one stride.
    starts, lengths, row_size = _walk_rows(body, replace(element, num_rows=1), order)
    if row_size * element.num_rows <= len(body):
        table: Table = {}

        def view(kind: str, start: int, length: int = 1) -> np.ndarray:
            strides = (row_size, struct.calcsize(order + kind))
            return np.ndarray((element.num_rows, length), order + kind, body, start, strides)

        for column, start, length in zip(element.properties, starts[0], lengths[0], strict=True):
            if not column.length_type:
                table[column.name] = view(column.type, start)[:, 0]
                continue
            counts = view(column.length_type, start - struct.calcsize(order + column.length_type))[:, 0]
            if (counts != length).any():
                break
            table[column.name] = Polygons(counts, view(column.type, start, length).ravel())
        else:
            return table, body[row_size * element.num_rows :]
    elif not any(column.length_type for column in element.properties):
        raise ValueError
    return _parse_ragged(body, element, order)


def _parse_ragged(body: memoryview, element: _Element, order: str) -> tuple[Table, memoryview]:
    starts, lengths, size = _walk_rows(body, element, order)
    table: Table = {}
    for column, start, length in zip(element.properties, starts.T, lengths.T, strict=True):
        item_size = struct.calcsize(order + column.type)
        at_any_byte = np.ndarray(max(size - item_size + 1, 0), order + column.type, body, strides=(1,))
        offsets = np.repeat(start - item_size * (length.cumsum() - length), length)
        values = at_any_byte[offsets + item_size * np.arange(len(offsets))]
        table[column.name] = Polygons(length, values) if column.length_type else values
    return table, body[size:]


def _walk_rows(body: memoryview, element: _Element, order: str) -> tuple[np.ndarray, np.ndarray, int]:
    """[rows, properties] offsets of first values and numbers of values, and the size of all rows in bytes."""
    layout = [
        (struct.Struct(order + column.length_type) if column.length_type else None, np.dtype(column.type).itemsize)
        for column in element.properties
    ]
    starts, lengths, offset = [], [], 0
    for _ in range(element.num_rows):
        for length_format, item_size in layout:
            length = 1
            if length_format:
                length = int(length_format.unpack_from(body, offset)[0])
                offset += length_format.size
            starts.append(offset)
            lengths.append(length)
            offset += length * item_size
    if offset > len(body) or min(lengths) < 0:
        raise ValueError
    return np.reshape(starts, (element.num_rows, -1)), np.reshape(lengths, (element.num_rows, -1)), offset
