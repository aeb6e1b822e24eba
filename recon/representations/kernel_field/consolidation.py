"""Making a cloud no denser than its noise and the mesh can use, and taking most of the noise out."""

import math
from dataclasses import replace

import torch

from cuda_ops.oriented_points import smooth_along_normals
from recon.geometry.search import NeighborSearch
from recon.representations.kernel_field.cloud import OrientedCloud
from recon.representations.kernel_field.survey import Survey

_SMOOTHING_NEIGHBORS = 16


def is_noisy(survey: Survey) -> bool:
    # Below this, what looks like noise is mostly detail that lies between the points.
    return survey.noise > 0.02 * survey.spacing


def merging_cell(survey: Survey, cell_size: float) -> float:
    """The largest cell within which points are merged, for a mesh whose cells have the side `cell_size`."""
    # Merging over a whole cell costs a little detail. It pays once a cell holds several points.
    return max(cell_size if survey.spacing < cell_size / 2 else cell_size / 2, 1.5 * survey.noise)


def consolidate(cloud: OrientedCloud, survey: Survey, cell_size: float, search: NeighborSearch) -> OrientedCloud:
    """Merge and, if they are noisy, smooth the points. The weights that come back have a mean of 1."""
    cell = merging_cell(survey, cell_size)
    cloud = cloud.merged(cell)
    if is_noisy(survey):
        # Thick noise fills several layers of cells. One round makes them one, and the next smooths that.
        for _ in range(2 if survey.noise > 0.7 * survey.spacing else 1):
            cloud = _smooth(cloud, survey, search).merged(cell)
    return replace(cloud, weights=cloud.weights / cloud.weights.mean())


def _smooth(cloud: OrientedCloud, survey: Survey, search: NeighborSearch) -> OrientedCloud:
    index, k = search.index(cloud.points), min(_SMOOTHING_NEIGHBORS, len(cloud))
    neighbors = torch.cat([index.query(batch, k, coherent=True)[1] for batch in cloud.points.split(2**18)])
    points = cloud.points
    for _ in range(min(math.ceil(8 * survey.noise / survey.spacing), 4)):  # Each pass also blurs a little detail.
        points, _ = smooth_along_normals(points, cloud.normals, cloud.weights, neighbors, survey.noise)
    _, misfits = smooth_along_normals(points, cloud.normals, cloud.weights, neighbors, survey.noise)
    # A point that still disagrees is worse than the noise, as where a scan curls at its border. It counts less.
    misfits = misfits / misfits.abs().median().clamp_min(0.01)
    return replace(cloud, weights=cloud.weights / (1 + misfits.square())).moved_to(points)
