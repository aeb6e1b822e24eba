"""PLY, parsed by trimesh."""

import io
import itertools
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recon.data.formats.assembly import NO_POINTS, FormatError, Polygons, from_named_columns, seen_from
from recon.geometry import Mesh, PointCloud

_ELEMENTS = ("vertex", "face", "tristrips", "camera")
_DAMAGED = (
    "it is cut short or damaged, is no PLY, or is a binary PLY that mixes triangles with larger polygons or gives its "
    "points lists of views, as OpenMVS does. Copy it again, or export it triangulated, without those lists or as ASCII."
)


def read_ply(path: Path) -> Mesh | PointCloud:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        tidied = _tidied(file)
        try:
            # The raw tables, as trimesh's own assembly reorders faces and knows few names for colours.
            elements = load_ply(tidied, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]
            wanted = [name for name in _ELEMENTS if elements.get(name, {}).get("length")]
            tables = {name: _columns(elements[name]) for name in wanted}
        except (ValueError, LookupError, TypeError, AttributeError, NameError, OverflowError, OSError):
            raise FormatError(_DAMAGED) from None
    if "vertex" not in tables:
        raise FormatError(NO_POINTS)
    vertices = {name: column.ravel() for name, column in tables["vertex"].items() if column.size == len(column)}
    geometry = from_named_columns(vertices, _triangles(tables))
    if isinstance(geometry, Mesh) and "deviation" in vertices:
        return replace(geometry, deviations=vertices["deviation"].astype(np.float32))
    camera = tables.get("camera", {})  # Where PCL keeps its viewpoint.
    viewpoint = np.concatenate([np.ravel(camera.get(f"view_p{axis}", [])) for axis in "xyz"])
    return seen_from(geometry, viewpoint) if len(viewpoint) == 3 else geometry


def _tidied(file: BinaryIO) -> BinaryIO:
    """A text PLY in lower case, without the rows that are empty or of no use. A binary one as it is."""
    is_text = re.match(rb"\W*ply\s+format\s+ascii", file.read(64), re.IGNORECASE)
    file.seek(0)
    if not is_text:
        return file
    lines = filter(bytes.strip, file.read().lower().splitlines())
    header, is_wanted = [], []
    for line in itertools.takewhile(lambda line: line.strip() != b"end_header", lines):
        words = line.split()
        # trimesh would skip the line, and so shift the columns after it.
        if words[0] == b"property" and len(words) != (5 if words[1:2] == [b"list"] else 3):
            raise FormatError(
                f"its header line '{line.decode(errors='replace')[:80]}' is not 'property TYPE NAME'. Mend it."
            )
        if element := re.fullmatch(rb"\s*element\s+([!-~]+)\s+(\d{1,18})\s*", line):
            is_wanted.append(itertools.repeat(element[1].decode() in _ELEMENTS, int(element[2])))
            if element[1].decode() not in _ELEMENTS:  # Such as a range scan's grid, which is most of its file.
                line = b"element %s 0" % element[1]
        header.append(re.sub(rb"^\s*property\s+float(32)?\b", b"property double", line))  # Keeps map coordinates.
    return io.BytesIO(b"\n".join([*header, b"end_header", *itertools.compress(lines, itertools.chain(*is_wanted))]))


def _columns(element: dict[str, Any]) -> dict[str, np.ndarray]:
    columns = {name: element["data"][name] for name in element["properties"]}
    if any(len(column) != element["length"] for column in columns.values()):
        raise ValueError  # trimesh reads text that is cut short as a shorter table.
    for name, kind in element["properties"].items():
        if columns[name].dtype == object and "$LIST" not in kind:  # Beside lists of several lengths, or cut short.
            columns[name] = np.stack(columns[name])
        elif columns[name].dtype.names:  # A binary list, read at the first row's length whatever the others state.
            if (columns[name]["f0"] != columns[name]["f0"][0]).any():
                raise ValueError
            columns[name] = columns[name]["f1"].reshape(element["length"], -1)
    return columns


def _triangles(tables: dict[str, dict[str, np.ndarray]]) -> np.ndarray | None:
    for element in ("face", "tristrips"):
        if element not in tables:
            continue
        lists = tables[element].get("vertex_indices", tables[element].get("vertex_index"))
        if lists is None:
            raise FormatError(f"its '{element}' element has no list called vertex_indices. Name its corners so.")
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
