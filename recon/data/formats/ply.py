"""Stanford's PLY."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.data.formats.assembly import FormatError, Polygons, from_named_columns, seen_from
from recon.data.formats.ply_elements import Table, read_elements
from recon.geometry import Mesh, PointCloud


def read_ply(path: Path) -> Mesh | PointCloud:
    tables = read_elements(path, ("vertex", "face", "tristrips", "camera"))
    if "vertex" not in tables:
        raise FormatError("it holds no points. Export it again.")
    vertices = _scalars(tables["vertex"])
    geometry = from_named_columns(vertices, _triangles(tables))
    if isinstance(geometry, Mesh) and "deviation" in vertices:
        return replace(geometry, deviations=vertices["deviation"].astype(np.float32))
    camera = _scalars(tables.get("camera", {}))  # Where PCL keeps its viewpoint.
    viewpoint = np.concatenate([camera.get(f"view_p{axis}", []) for axis in "xyz"])
    return seen_from(geometry, viewpoint) if len(viewpoint) == 3 else geometry


def _scalars(table: Table) -> dict[str, np.ndarray]:
    return {name: column for name, column in table.items() if isinstance(column, np.ndarray)}


def _triangles(tables: dict[str, Table]) -> np.ndarray | None:
    for element in ("face", "tristrips"):
        if element not in tables:
            continue
        polygons = tables[element].get("vertex_indices", tables[element].get("vertex_index"))
        if not isinstance(polygons, Polygons):
            raise FormatError(f"its '{element}' element has no list called vertex_indices. Name its corners so.")
        if element == "tristrips":
            return _unroll_strips(polygons)
        if polygons.counts.min() < 3:
            raise FormatError("a face has fewer than three corners. Export it again.")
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
