"""The octree's field at any points."""

from collections.abc import Callable

import torch
from torch import Tensor

from recon.representations.sparse_voxels.model import SparseVoxels
from recon.representations.sparse_voxels.octree import boxes, morton_codes, rows_at


def densities(model: SparseVoxels, scale: float) -> Callable[[Tensor], dict[str, Tensor]]:
    """From [N, 3] points to their [N] `density`: the optical depth of the length `scale`, and 0 outside the leaves."""
    codes, order = morton_codes(model.leaves).sort()
    centers, edges = boxes(model.leaves, model.root_edge)

    def at(points: Tensor) -> dict[str, Tensor]:
        rows = order[rows_at(codes, points, model.root_edge)]
        local = (points - centers[rows]) / edges[rows, None] + 0.5
        raw = model.densities.detach()[model.corners[rows]]
        for along in local.T:
            low, high = raw.chunk(2, dim=1)
            raw = low.lerp(high, along[:, None])
        density = raw[:, 0].clamp_min(1.1) * (raw[:, 0] / 1.1 - 1).clamp_max(0).exp()  # As `voxel_rays.activate`.
        is_inside = ((local >= 0) & (local <= 1)).all(dim=1)
        return {"density": torch.where(is_inside, density * (model.medium.density_scale * scale), 0)}

    return at
