"""Oriented points as the kernel field holds them, and the checks on the way there."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cuda_ops.hilbert import bounding_box, hilbert_codes
from cuda_ops.oriented_points import merge_runs
from cuda_ops.runs import equal_runs
from recon.errors import ReconError
from recon.geometry import Similarity

log = logging.getLogger(__name__)

MIN_POINTS = 8
MAX_POINTS = 500_000_000  # Kernels index with 32 bits.
_MAX_UNUSABLE_SHARE = 0.1
_CODE_BITS = 20
_CUBE_SIDE = 1.1  # That of the meshing grid, so that a resolution of 2^n is a level of the Hilbert curve.


@dataclass(frozen=True)
class OrientedCloud:
    """Points in the working frame, in Hilbert order.

    Attributes:
        points: [N, 3] float32.
        normals: [N, 3] float32 of unit length.
        weights: [N] how many input points each one stands for, or [1] if all stand for the same number.
        codes: [N] int64 ascending Hilbert codes.
    """

    points: Tensor
    normals: Tensor
    weights: Tensor
    codes: Tensor

    @classmethod
    def of_sorted(cls, points: Tensor, normals: Tensor) -> Self:
        return cls(points, normals, points.new_ones(1), working_codes(points))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Tensor) -> Self:
        points, normals, codes = (array.index_select(0, rows) for array in (self.points, self.normals, self.codes))
        return type(self)(points, normals, self.weights if len(self.weights) == 1 else self.weights[rows], codes)

    def moved_to(self, points: Tensor) -> Self:
        codes = working_codes(points)
        return replace(self, points=points, codes=codes)[codes.argsort(stable=True)]

    @staticmethod
    def cell_within(limit: float) -> float:
        """The side of the Hilbert curve's largest cell that is no wider than `limit`, or of its smallest."""
        level = math.ceil(math.log2(_CUBE_SIDE / max(limit, 1e-9)) - 1e-6)
        return _CUBE_SIDE / 2 ** min(max(level, 1), _CODE_BITS)

    def merged(self, limit: float) -> Self:
        """One point for each side of the surface in each cell of the size `cell_within(limit)`."""
        level = round(math.log2(_CUBE_SIDE / self.cell_within(limit)))
        boundaries = equal_runs(self.codes >> 3 * (_CODE_BITS - level))
        points, normals, weights, runs = merge_runs(self.points, self.normals, self.weights, boundaries)
        return type(self)(points, normals, weights, self.codes[boundaries[runs]])


def working_codes(points: Tensor) -> Tensor:
    """The [N] Hilbert codes of [N, 3] points in the working frame."""
    # Off centre, so that a flat cloud does not lie on the wall between cells of every level.
    lower = points.new_full((3,), -0.5371)
    return hilbert_codes(points, lower, points.new_tensor(_CUBE_SIDE), _CODE_BITS)


def to_working_frame(
    points: Any, normals: Any, colors: Any, device: torch.device
) -> tuple[Tensor, Tensor, Tensor | None, Similarity]:
    """Check, normalise and sort a user's [N, 3] arrays, of NumPy or torch.

    Returns:
        The usable points, their unit normals and their uint8 colours, on `device` and in Hilbert order; and the
        map into the working frame, where the bounding box is centred and has a longest side of 1.
    """
    points = _as_rows(points, "points")
    if len(points) > MAX_POINTS:
        raise ReconError(f"The cloud has {len(points):,} points; the limit is {MAX_POINTS:,}. Thin or split it.")
    require_enough(len(points), "points")
    if normals is None:
        raise ReconError(
            "The cloud has no normals, and no scanner position to orient estimated ones by. "
            "Export it with outward normals (nx, ny, nz); CloudCompare and MeshLab can compute them."
        )
    normals = _as_rows(normals, "normals", len(points)).to(device, torch.float32)
    colors = None if colors is None else _as_colors(_as_rows(colors, "colors", len(points))).to(device)
    lengths = torch.linalg.vector_norm(normals, dim=1)
    box = torch.stack(bounding_box(points))
    if not (box.isfinite().all() and lengths.min() > 0 and lengths.max() < torch.inf):
        usable = _usable(points.isfinite().all(1).to(device), (lengths > 0) & lengths.isfinite())
        points, normals, lengths = points[usable.to(points.device)], normals[usable], lengths[usable]
        colors = None if colors is None else colors[usable]
        box = torch.stack(bounding_box(points))
    lower, upper = box.double().cpu().numpy()
    if (lower == upper).all():
        raise ReconError(f"All {len(points):,} points are the same point. Check the file's x, y and z columns.")

    frame = Similarity.normalising(lower, upper)
    center = torch.as_tensor((lower + upper) / 2, device=device)
    working = normals.new_empty(len(points), 3)
    for source, target in zip(points.split(2**18), working.split(2**18), strict=True):
        target.copy_((source.to(device) - center).mul_(frame.scale))  # In float64, for map coordinates.
    order = working_codes(working).argsort(stable=True)
    working = working.index_select(0, order)
    normals = normals.index_select(0, order).div_(lengths[order, None])
    return working, normals, None if colors is None else colors.index_select(0, order), frame


def require_enough(count: int, what: str) -> None:
    if count < MIN_POINTS:
        raise ReconError(f"The cloud has {count} {what}, too few for a surface. Give at least {MIN_POINTS}.")


def _as_rows(array: Any, name: str, num_rows: int | None = None) -> Tensor:
    if not isinstance(array, Tensor):
        array = np.asarray(array)
        if array.dtype.kind not in "fiu":
            raise ReconError(f"{name} must hold numbers, got {array.dtype}.")
        # Torch takes neither reversed, byte-swapped nor read-only arrays, and does little with wide unsigned ones.
        dtype = array.dtype if array.dtype in (np.float32, np.uint8) else np.float64
        array = torch.from_numpy(np.require(array, dtype, ["C", "A", "W"]))
    if array.ndim != 2 or array.shape[1] != 3 or num_rows not in (None, len(array)):
        raise ReconError(f"{name} must have the shape [{num_rows or 'N'}, 3], got {list(array.shape)}.")
    return array.detach()


def _as_colors(colors: Tensor) -> Tensor:
    if colors.dtype == torch.uint8:
        return colors
    if not (colors.min() > -1 and colors.max() < 256):
        raise ReconError("colors must lie in 0..1 or in 0..255. Rescale them.")
    return (colors * (255 if colors.max() < 2 else 1)).round().clamp(0, 255).byte()


def _usable(has_position: Tensor, has_normal: Tensor) -> Tensor:
    usable = has_position & has_normal
    # Scanners mark a missed return with NaN, so any number of those is normal. A measured point is data.
    positioned, count = int(has_position.sum()), int(usable.sum())
    if positioned - count > _MAX_UNUSABLE_SHARE * positioned:
        raise ReconError(
            f"{positioned - count:,} of {positioned:,} points have a normal that is zero or not finite. "
            "Compute the normals again, or remove those points."
        )
    require_enough(count, "points that are not NaN or infinite")
    log.warning(
        f"Left out {len(usable) - positioned:,} points that are NaN or infinite, "
        f"and {positioned - count:,} whose normal is zero or not finite."
    )
    return usable
