"""Normals by local plane fitting."""

import numpy as np
import torch

from cuda_ops.neighbors import NeighborTree
from recon.geometry import Similarity

_BATCH_SIZE = 16_384  # Small enough for the neighbourhoods to stay in cache.


def fit_normals(points: np.ndarray, towards: np.ndarray, num_neighbors: int = 16) -> np.ndarray:
    """The normal of the least-squares plane through each point's nearest neighbours.

    Args:
        points: [N, 3], in any frame and unit.
        towards: [3] the direction of the scanner. Normals are turned to its side.
        num_neighbors: Points in each fit, the point itself included.

    Returns:
        [N, 3] float32 unit normals; zero for a point that is not finite or whose neighbours all coincide.
    """
    normals = np.zeros(points.shape, np.float32)
    is_finite = np.isfinite(points).all(axis=1)
    finite = points[is_finite]
    if len(finite) < 3 or (finite == finite[0]).all():
        return normals
    working = torch.from_numpy(Similarity.around(finite)(finite)).float()
    _, neighbors = NeighborTree(working).query(working, min(num_neighbors, len(working)))
    direction = torch.as_tensor(towards, dtype=torch.float32)
    patches = (working.index_select(0, rows.flatten()).view(*rows.shape, 3) for rows in neighbors.split(_BATCH_SIZE))
    normals[is_finite] = torch.cat([_thinnest_direction(patch, direction) for patch in patches]).numpy()
    return normals


def _thinnest_direction(patches: torch.Tensor, towards: torch.Tensor) -> torch.Tensor:
    """[B, 3] unit directions of least variance in [B, K, 3] patches, on the side of [3] `towards`.

    That direction dominates the covariance's adjugate, so a high power of the adjugate turns `towards` onto
    it, and keeps its side. This is several times faster than a batched eigendecomposition.
    """
    offsets = patches - patches.mean(dim=1, keepdim=True)
    covariance = _unit_trace(offsets.mT @ offsets)
    power = torch.linalg.cross(covariance.roll(-1, dims=1), covariance.roll(-2, dims=1))
    for _ in range(4):
        power = _unit_trace(power)
        power = power @ power
    return torch.nn.functional.normalize(power @ towards, dim=1)


def _unit_trace(matrices: torch.Tensor) -> torch.Tensor:
    traces = matrices.diagonal(dim1=1, dim2=2).abs().sum(dim=1)
    return matrices / traces.clamp_min(1e-30)[:, None, None]
