"""PLY, as NumPy views of the file.

Not left to trimesh, which refuses binary files that mix triangles with quads, rounds ASCII map coordinates to
float32, and reads a truncated ASCII file as a shorter one.
"""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recon.data.formats.assembly import FormatError, Polygons, from_named_columns
from recon.geometry import Mesh, PointCloud

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# As `struct` and NumPy both spell them.
_TYPES = {
    **dict(
        zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd", strict=True)
    ),
    **dict(
        zip(
            ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"],
            "bBhHiIqQ",
            strict=True,
        )
    ),
    **{"float16": "e", "float32": "f", "float64": "d"},
}
_WANTED = ("vertex", "face", "tristrips")


@dataclass
class _Element:
    """A table. Each property has a type and, if it is a list, the type of its length."""

    name: str
    num_rows: int
    properties: dict[str, tuple[str, str | None]] = field(default_factory=dict)


def read_ply(path: Path) -> Mesh | PointCloud:
    with path.open("rb") as file:
        encoding, elements = _read_header(file)
        content = file.read()
    body = _Body(content, encoding)
    tables: dict[str, dict[str, Any]] = {}
    # What follows the geometry, such as a scanner's range grid, can take longer to walk than all the rest.
    last_wanted = max(
        (index for index, element in enumerate(elements) if element.name in _WANTED), default=-1
    )
    for element in elements[: last_wanted + 1]:
        tables[element.name] = body.read(element)
    if len(tables) == len(elements) and not body.is_finished():
        raise FormatError("it holds more data than its header lists. Export it again.")
    if "vertex" not in tables:
        raise FormatError("it has no vertex element. Export it again.")
    return from_named_columns(tables["vertex"], _triangles(tables))


def _read_header(file: BinaryIO) -> tuple[str, list[_Element]]:
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise FormatError("it does not start with 'ply'. Export it as PLY, or correct its suffix.")
    encoding, elements = None, []
    for line in file:
        match line.decode(errors="replace").lower().split():
            case ["end_header"] if encoding:
                return encoding, elements
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, num_rows] if num_rows.isdecimal():
                elements.append(_Element(name, int(num_rows)))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties[name] = (_TYPES[kind], _TYPES[length])
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties[name] = (_TYPES[kind], None)
            case ["format" | "element" | "property" | "end_header", *_] as words:
                raise FormatError(f"its header line '{' '.join(words)[:60]}' is not valid. Export it again.")
    raise FormatError("it is cut short in its header. Copy or export it again.")


class _Body:
    """Reads one element after another. Text is parsed first, and then read like a binary file of doubles."""

    def __init__(self, content: bytes, encoding: str) -> None:
        self._is_text, self._byte_order, self._offset = encoding == "ascii", _BYTE_ORDERS[encoding], 0
        self._bytes = memoryview(_parse_numbers(content) if self._is_text else content).cast("B")

    def is_finished(self) -> bool:
        return re.fullmatch(rb"\s*", self._bytes[self._offset :]) is not None

    def read(self, element: _Element) -> dict[str, Any]:
        """Each property as an [N] array or, if it is a list, as `Polygons`."""
        try:
            columns = self._read_equal_rows(element) or self._read_rows(element, element.num_rows)
        except (struct.error, ValueError, OverflowError):
            raise FormatError(
                f"it is cut short or damaged, and lacks some of the {element.num_rows:,} {element.name} rows "
                "that its header lists. Copy or export it again."
            ) from None
        for name, (kind, length_kind) in element.properties.items():
            if self._is_text and kind == "B" and not length_kind:  # So that a colour of 1 is dark, not white.
                columns[name] = columns[name].astype(np.uint8)
        return columns

    def _stored(self, kind: str) -> str:
        return "d" if self._is_text else kind

    def _read_equal_rows(self, element: _Element) -> dict[str, Any] | None:
        """All rows at once, or None unless their lists are as long as those of the first."""
        start = self._offset
        first_row = self._read_rows(element, min(element.num_rows, 1))
        self._offset = start
        layout: list[tuple[str, str, tuple[int, ...]]] = []
        lengths = {}
        for name, (kind, length_kind) in element.properties.items():
            if length_kind:
                lengths[name] = len(first_row[name].corners)
                layout.append((f"{name} length", self._byte_order + self._stored(length_kind), ()))
            layout.append(
                (name, self._byte_order + self._stored(kind), (lengths[name],) if length_kind else ())
            )
        row = np.dtype(layout)
        if lengths and start + element.num_rows * row.itemsize > len(self._bytes):
            return None
        rows = np.frombuffer(self._bytes, row, element.num_rows, start)
        if any((rows[f"{name} length"] != length).any() for name, length in lengths.items()):
            return None
        self._offset += rows.nbytes
        return {
            name: Polygons(rows[f"{name} length"], rows[name].ravel()) if name in lengths else rows[name]
            for name in element.properties
        }

    def _read_rows(self, element: _Element, num_rows: int) -> dict[str, Any]:
        lengths: dict[str, list[int]] = {name: [] for name in element.properties}
        values: dict[str, list[float]] = {name: [] for name in element.properties}
        for _ in range(num_rows):
            for name, (kind, length_kind) in element.properties.items():
                lengths[name].append(int(self._unpack(length_kind, 1)[0]) if length_kind else 1)
                values[name] += self._unpack(kind, lengths[name][-1])
        return {
            name: Polygons(np.array(lengths[name]), np.array(values[name]))
            if is_list
            else np.array(values[name])
            for name, (_, is_list) in element.properties.items()
        }

    def _unpack(self, kind: str, count: int) -> tuple[float, ...]:
        layout = f"{self._byte_order}{count}{self._stored(kind)}"
        values = struct.unpack_from(layout, self._bytes, self._offset)
        self._offset += struct.calcsize(layout)
        return values


def _parse_numbers(content: bytes) -> memoryview:
    try:
        return np.fromstring(content.strip().replace(b",", b"."), sep=" ").data
    except ValueError:
        raise FormatError(
            "it holds something other than numbers after its header. Export it again."
        ) from None


def _triangles(tables: dict[str, dict[str, Any]]) -> np.ndarray | None:
    for element in ("face", "tristrips"):
        table = tables.get(element, {})
        polygons = table.get("vertex_indices", table.get("vertex_index"))
        if isinstance(polygons, Polygons) and len(polygons.corners):
            return polygons.triangulate() if element == "face" else _unroll_strips(polygons)
    return None


def _unroll_strips(strips: Polygons) -> np.ndarray:
    """[F, 3] triangles. A corner of -1 starts a new strip, and every second triangle is mirrored."""
    corners = np.insert(strips.corners.astype(np.int64), strips.counts.cumsum().astype(np.int64), -1)
    position = np.arange(len(corners))
    is_mirrored = (position - np.maximum.accumulate(np.where(corners < 0, position, -1))) % 2 == 0
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    triangles = np.where(is_mirrored[:-2, None], triangles[:, [1, 0, 2]], triangles)
    is_joint = (triangles == np.roll(triangles, 1, axis=1)).any(axis=1)
    return triangles[(triangles >= 0).all(axis=1) & ~is_joint]
