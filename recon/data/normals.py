"""Normals by local plane fitting."""

import numpy as np
import torch

from cuda_ops.neighbors import NeighborTree
from cuda_ops.planes import fit_planes
from recon.geometry import Similarity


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
    planes = fit_planes(working, neighbors)
    signs = (planes.normals @ torch.as_tensor(towards, dtype=torch.float32)).sign() * (planes.spreads[:, 2] > 0)
    normals[is_finite] = (planes.normals * signs[:, None]).numpy()
    return normals
