"""DTU's way of turning a mesh into points: a lattice on each triangle."""

from collections.abc import Iterator

import numpy as np

from recon.errors import ReconError
from recon.geometry import Mesh

_BLOCK = 1 << 15  # Faces, rows or points at a time.
_MAX_POINTS = 200_000_000


def lattice_points(mesh: Mesh, spacing: float, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The [N, 3] lattice points of all triangles, without their vertices.

    Only those in the box between the [3] corners are made, so a huge triangle costs only its part there.

    >>> triangle = Mesh(np.array([[0.0, 0, 0], [2, 0, 0], [0, 2, 0]]), np.array([[0, 1, 2]]))
    >>> lattice_points(triangle, 1.0, np.zeros(3), np.ones(3))
    array([[0.5, 0.5, 0. ]])
    """
    blocks, total = [np.empty((0, 3))], 0
    for start in range(0, len(mesh.faces), _BLOCK):
        corners = mesh.vertices.take(mesh.faces[start : start + _BLOCK].T, axis=0).mT
        for points in _sample(np.ascontiguousarray(corners), spacing, lower, upper):
            blocks.append(points)
            total += len(points)
            if total > _MAX_POINTS:
                raise ReconError(
                    f"The mesh gives over {_MAX_POINTS:,} samples near the reference, far more than a "
                    "surface of that size can. Check its unit, and remove stray large triangles."
                )
    return np.concatenate(blocks)


def _sample(corners: np.ndarray, spacing: float, lower: np.ndarray, upper: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks of points origin + a * first + b * second, with a = (i + 0.5) / n1 and b = (j + 0.5) / n2.

    The corners are [corner, axis, face]: NumPy is several times faster with the long axis last.
    """
    origin, first, second = corners[0], corners[1] - corners[0], corners[2] - corners[0]
    normal = np.cross(first, second, axis=0)
    length1, length2, area = (np.linalg.norm(vectors, axis=0) for vectors in (first, second, normal))
    with np.errstate(divide="ignore", invalid="ignore"):
        step = spacing * np.sqrt(length1 * length2 / area)
        n1, n2 = np.floor(length1 / step), np.floor(length2 / step)
    adds = (area > 0) & (n1 * n2 > 1)
    origin, first, second, normal, area, n1, n2 = (
        values.compress(adds, axis=-1) for values in (origin, first, second, normal, area, n1, n2)
    )

    # `a` is linear in space, so the box bounds it. Rounding outwards leaves the exact tests to the end.
    low, high = lower[:, None] - 1e-9, upper[:, None] + 1e-9
    slope = np.cross(second, normal, axis=0) / area**2
    middle, reach = (slope * ((low + high) / 2 - origin)).sum(axis=0), (upper - lower) / 2 @ abs(slope)
    for face, i in _ranges(middle - reach, middle + reach, n1):
        a = (i + 0.5) / n1[face]
        starts, along = origin.take(face, axis=1) + a * first.take(face, axis=1), second.take(face, axis=1)
        divisor = np.where(along == 0, 1e-30, along)
        to_low, to_high = (low - starts) / divisor, (high - starts) / divisor
        b_min, b_max = np.minimum(to_low, to_high).max(axis=0), np.maximum(to_low, to_high).min(axis=0)
        for row, j in _ranges(b_min, np.minimum(b_max, 1 - a), n2[face]):
            b = (j + 0.5) / n2[face[row]]
            points = (starts.take(row, axis=1) + b * along.take(row, axis=1)).T
            yield points.compress((a[row] + b < 1) & in_box(points, lower, upper), axis=0)


def _ranges(low: np.ndarray, high: np.ndarray, n: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of pairs (k, i), 0 <= i < n[k], that include all with low[k] <= (i + 0.5) / n[k] <= high[k]."""
    firsts = np.floor(low.clip(0, 1) * n)
    counts = np.where(low <= high, np.ceil(high.clip(0, 1) * n) - firsts, 0).astype(np.int64)
    ends = counts.cumsum()
    for start in range(0, counts.sum(), _BLOCK):
        positions = np.arange(start, min(start + _BLOCK, ends[-1]))
        owners = ends.searchsorted(positions, side="right")
        yield owners, firsts[owners] + (positions - ends[owners] + counts[owners])


def in_box(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """[N] whether lower <= point < upper on every axis, for [N, 3] points."""
    inside = np.ones(len(points), bool)
    for coordinate, low, high in zip(points.T, lower, upper, strict=True):
        inside &= (coordinate >= low) & (coordinate < high)
    return inside
