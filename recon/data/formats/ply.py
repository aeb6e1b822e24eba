"""PLY, parsed by trimesh."""

import io
import itertools
import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recon.data.formats.assembly import FormatError, Polygons, from_named_columns
from recon.geometry import Mesh, PointCloud

_DAMAGED = (
    "it is cut short or damaged, is no PLY, or is a binary PLY that mixes triangles with larger polygons. "
    "Copy it again, or export it triangulated."
)


def read_ply(path: Path) -> Mesh | PointCloud:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        tidied = _tidied(file)
        try:
            # The raw tables, as trimesh's own assembly reorders faces and knows few names for colours.
            elements = load_ply(tidied, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]
            wanted = [name for name in ("vertex", "face", "tristrips") if elements.get(name, {}).get("length")]
            tables = {name: _columns(elements[name]) for name in wanted}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, OSError):
            raise FormatError(_DAMAGED) from None
    if "vertex" not in tables:
        raise FormatError("it holds no points. Export it again.")
    vertices = {name: column.ravel() for name, column in tables["vertex"].items() if column.size == len(column)}
    geometry = from_named_columns(vertices, _triangles(tables))
    if isinstance(elements["vertex"]["data"], dict):  # Text.
        _check_precision(np.stack([vertices[axis] for axis in "xyz"]))
    return geometry


def _tidied(file: BinaryIO) -> BinaryIO:
    """A text PLY in lower case and without empty rows, which trimesh cannot take. A binary one as it is."""
    is_text = re.match(rb"\W*ply\s+format\s+ascii", file.read(64), re.IGNORECASE)
    file.seek(0)
    if not is_text:
        return file
    lines = [line for line in file.read().lower().splitlines() if line.strip()]
    for line in itertools.takewhile(lambda line: line.strip() != b"end_header", lines):
        words = line.split()
        # trimesh would skip the line, and so shift the columns after it.
        if words[0] == b"property" and len(words) != (5 if words[1:2] == [b"list"] else 3):
            raise FormatError(
                f"its header line '{line.decode(errors='replace')[:80]}' is not 'property TYPE NAME'. Mend it."
            )
    return io.BytesIO(b"\n".join(lines))


def _columns(element: dict[str, Any]) -> dict[str, np.ndarray]:
    columns = {name: element["data"][name] for name in element["properties"]}
    if any(len(column) != element["length"] for column in columns.values()):
        raise ValueError  # trimesh reads text that is cut short as a shorter table.
    for name, kind in element["properties"].items():
        if columns[name].dtype == object and "$LIST" not in kind:  # Beside lists of several lengths, or cut short.
            columns[name] = np.stack(columns[name])
    return columns


def _check_precision(coordinates: np.ndarray) -> None:
    """Refuse [3, N] coordinates whose digits were rounded away, as the header declared them `float`."""
    finite = coordinates[:, np.isfinite(coordinates).all(axis=0)]
    if finite.size and 0 < np.ptp(finite, axis=1).max() < 2e4 * np.spacing(np.abs(finite).max()):
        raise FormatError(
            "its header declares x, y and z as float, which cannot hold its detail so far from the origin. "
            "Change 'property float' to 'property double' in those three lines."
        )


def _triangles(tables: dict[str, dict[str, np.ndarray]]) -> np.ndarray | None:
    for element in ("face", "tristrips"):
        table = tables.get(element, {})
        lists = table.get("vertex_indices", table.get("vertex_index"))
        if lists is None:
            continue
        if lists.dtype.names:  # Binary rows: a length, then the list.
            if (lists["f0"] != lists["f0"][0]).any():
                raise FormatError(_DAMAGED)
            lists = lists["f1"].reshape(len(lists), -1)
        if lists.dtype == object:
            polygons = Polygons(np.array([len(row) for row in lists]), np.concatenate(lists))
        else:
            polygons = Polygons(np.full(len(lists), lists.size // len(lists)), lists.ravel())
        if element == "tristrips":
            return _unroll_strips(polygons)
        if polygons.counts.min() < 3:
            raise FormatError(_DAMAGED)
        return polygons.triangulate()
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
