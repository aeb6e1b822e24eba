"""Telling normals from colours in a table whose columns have no names."""

import numpy as np

from recon.data.formats.assembly import FormatError, assemble
from recon.geometry import Mesh, PointCloud

_NUM_ROWS_EXAMINED = 10_000


def from_unnamed_columns(table: np.ndarray) -> Mesh | PointCloud:
    """Assemble [N, C] numbers: x, y, z, then any of normals, colours and other values, in any order."""
    if table.ndim != 2 or table.shape[1] < 3:
        raise FormatError(f"it holds a table of shape {list(table.shape)}. Give one point a row, as x, y, z.")
    sample = table[:: len(table) // _NUM_ROWS_EXAMINED + 1].astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    width = table.shape[1]
    if width > 3 and len(table) > 3 and (np.diff(table[:, 0]) == 1).all():
        raise FormatError("its first column counts the rows. Remove it, or add a header row such as id x y z.")

    starts = list(range(3, width - 2)) if len(sample) else []
    normals = next((start for start in starts if _are_unit(sample[:, start : start + 3])), None)
    if normals is None and width == 6 and ((sample[:, 3:] < 0).any() or not sample[:, 3:].any()):
        normals = 3
    colors = [
        start
        for start in starts
        if (normals is None or abs(start - normals) >= 3) and _are_colors(sample[:, start : start + 3])
    ]
    # Of four candidates, a constant last one is alpha. Otherwise the first is a scanner's intensity.
    if len(colors) > 1 and np.ptp(sample[:, colors[0] + 3]) > 0:
        colors.pop(0)
    return assemble(
        table[:, :3],
        None if normals is None else table[:, normals : normals + 3],
        table[:, colors[0] : colors[0] + 3] if colors else None,
    )


def _are_unit(vectors: np.ndarray) -> bool:
    lengths = np.linalg.norm(vectors, axis=1)
    return (abs(lengths - 1) < 0.02).sum() > 0.9 * (lengths > 0).sum()


def _are_colors(values: np.ndarray) -> bool:
    is_whole = (values == values.round()).all()
    return bool(values.min() >= 0 and 0 < values.max() <= (65535 if is_whole else 1))
