"""Telling normals from colours in a table whose columns have no names."""

import numpy as np

from recon.data.formats.assembly import FormatError, assemble
from recon.geometry import Mesh, PointCloud

_NUM_ROWS_EXAMINED = 10_000
_NUM_PROBES, _NUM_PROBE_NEIGHBORS = 32, 12


def from_unnamed_columns(table: np.ndarray, suffix: str = "") -> Mesh | PointCloud:
    """Assemble [N, C] numbers: x, y, z, then any of normals, colours and other values, in any order.

    The file's `suffix` settles what the values leave open.
    """
    if table.ndim != 2 or table.shape[1] < 3:
        raise FormatError(f"it holds a table of shape {list(table.shape)}. Give one point a row, as x, y, z.")
    sample = table[:: len(table) // _NUM_ROWS_EXAMINED + 1].astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    width = table.shape[1]
    if width > 3 and len(table) > 3 and (np.diff(table[:, 0]) == 1).all():
        raise FormatError("its first column counts the rows. Remove it, or add a header row such as id x y z.")

    starts = list(range(3, width - 2)) if len(sample) else []
    normals = next((start for start in starts if _are_normals(sample, start)), None)
    if width == 6 and (suffix == ".xyzn" or (sample[:, 3:] < 0).any() or not sample[:, 3:].any()):
        normals = 3
    elif width == 6 and suffix == ".xyzrgb":
        normals = None
    colors = [
        start
        for start in starts
        if (normals is None or abs(start - normals) >= 3) and _are_colors(sample[:, start : start + 3])
    ]
    # Of four candidates, a constant last one is alpha. Otherwise the first is a scanner's intensity.
    if len(colors) > 1 and (suffix == ".pts" or np.ptp(sample[:, colors[0] + 3]) > 0):
        colors.pop(0)
    return assemble(
        table[:, :3],
        None if normals is None else table[:, normals : normals + 3],
        table[:, colors[0] : colors[0] + 3] if colors else None,
    )


def _are_normals(rows: np.ndarray, start: int) -> bool:
    points, vectors = rows[:, :3], rows[:, start : start + 3]
    lengths = np.linalg.norm(vectors, axis=1)
    if (abs(lengths - 1) < 0.02).sum() <= 0.9 * (lengths > 0).sum():
        return False
    if not _are_colors(vectors) or len(rows) < _NUM_PROBES:
        return True
    # Pure red and mid grey have unit length too, but only normals stand across the surface.
    along = []
    for probe in np.linspace(0, len(rows) - 1, _NUM_PROBES, dtype=int):
        offsets = points - points[probe]
        near = offsets[np.argsort(np.linalg.norm(offsets, axis=1))[: _NUM_PROBE_NEIGHBORS + 1]]
        along.append(np.square(near @ vectors[probe]).sum() / (np.square(near).sum() or 1))
    return bool(np.mean(along) < 0.15)  # A third for vectors that have nothing to do with the surface.


def _are_colors(values: np.ndarray) -> bool:
    is_whole = (values == values.round()).all()
    return bool(values.min() >= 0 and 0 < values.max() <= (65535 if is_whole else 1))
