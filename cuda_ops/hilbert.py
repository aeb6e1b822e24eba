"""Ordering points along a Hilbert curve, so that any run of them is compact in space."""

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.runtime import Floats, Longs, Vectors, kernel


@kernel
def _hilbert_codes(points: Vectors, lower: Vectors, extent: Floats, bits: qd.i32, codes: Longs) -> None:
    # Skilling, "Programming the Hilbert curve" (2004), without branches.
    for i in range(points.shape[0]):
        top = (1 << bits) - 1
        cell = qd.cast(qd.math.clamp((points[i] - lower[0]) / extent[0] * (top + 1), 0, top), qd.i32)
        code, parity = qd.i64(0), 0
        for step in range(bits):
            bit = bits - 1 - step
            below = (1 << bit) - 1
            digit = 0
            for axis in qd.static(range(3)):
                is_set = (cell[axis] >> bit) & 1
                parity ^= is_set
                digit = 2 * digit + parity
                swapped = (cell[0] ^ cell[axis]) & below & (is_set - 1)
                cell[0] ^= swapped | (below & -is_set)
                cell[axis] ^= swapped
            code = (code << 3) | digit
        codes[i] = code


def hilbert_codes(points: Tensor, lower: Tensor, extent: Tensor, bits: int) -> Tensor:
    """Number the cells of a cube along the curve. Cells whose codes share a prefix form a box.

    Args:
        points: [N, 3] float32, N > 0. Those outside the cube count as on its sides.
        lower, extent: The cube's [3] lowest corner and [] side.
        bits: The cube has 2^bits cells a side; at most 21.

    Returns:
        [N] int64, the code of each point's cell.
    """
    codes = points.new_empty(len(points), dtype=torch.int64)
    _hilbert_codes(points.contiguous(), lower[None], extent[None], bits, codes)
    return codes


def hilbert_order(points: Tensor) -> Tensor:
    """The permutation that sorts points along a Hilbert curve through their bounding cube.

    Args:
        points: [N, 3] finite float32, N > 0.

    Returns:
        [N] int64 rows of `points`.
    """
    lower, upper = bounding_box(points)
    extent = (upper - lower).max().clamp_min(1e-30)
    codes, order = hilbert_codes(points, lower, extent, 21).sort(stable=True)
    # Beside a far outlier, a whole cloud can fall into one cell of the curve. Order such crowds on their own.
    crowd = 256
    for code in codes[:-crowd:crowd][codes[:-crowd:crowd] == codes[crowd::crowd]].unique():
        start, end = torch.searchsorted(codes, torch.stack([code, code + 1])).tolist()
        if end - start < len(points):
            order[start:end] = order[start:end][hilbert_order(points[order[start:end]])]
    return order


def bounding_box(points: Tensor) -> tuple[Tensor, Tensor]:
    """The lower and upper [3] corners of [N, 3] points."""
    # Torch reduces over rows of three slowly, so fold them into wide rows first.
    folded = len(points) // 256 * 256
    if folded:
        wide = points[:folded].reshape(-1, 3 * 256)
        points = torch.cat([wide.amin(0).view(-1, 3), wide.amax(0).view(-1, 3), points[folded:]])
    return points.amin(0), points.amax(0)
