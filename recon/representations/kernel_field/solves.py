"""The two ways to evaluate the field: a solve for each query, or a blend of shared solves."""

import torch
from torch import Tensor

from cuda_ops.patches import patch_bytes
from cuda_ops.runs import box_runs, run_means
from cuda_ops.winding import WindingTree
from recon.representations.kernel_field.cloud import OrientedCloud
from recon.representations.kernel_field.regression import Regression

_NUM_BLENDED = 4
# In spacings from the nearest centre: where patches begin to extrapolate, and how much farther they fade out.
_TRUSTED, _FADE = 1.5, 1.5
_WINDING_DOUBT = 0.15  # A winding number this close to the surface's own does not tell the side.


class PerQuerySolves:
    """VKSR as published. The field jumps slightly wherever a query's neighbours change."""

    def __init__(self, cloud: OrientedCloud, regression: Regression, scratch_bytes: int) -> None:
        self.cloud = cloud
        self._regression, self._scratch_bytes = regression, scratch_bytes // 2
        self._index = regression.settings.search.index(cloud.points)

    def __call__(self, queries: Tensor) -> Tensor:
        """[Q, 3] in the working frame -> [Q] values, negative inside. They are not distances."""
        batch_size = self._scratch_bytes // (2 * patch_bytes(self._regression.k))
        return torch.cat([self._solve(batch) for batch in queries.split(batch_size)])

    def in_holes(self, places: Tensor) -> Tensor:
        """[Q] never: the paper does not tell holes apart."""
        return places.new_zeros(len(places), dtype=torch.bool)

    def _solve(self, queries: Tensor) -> Tensor:
        patches, spacing = self._regression.solve(self.cloud, self._index, queries, self._scratch_bytes)
        own = torch.arange(len(queries), dtype=torch.int32, device=queries.device)[:, None]
        return patches.blend(queries, own, queries.new_zeros(len(queries), 2), spacing)[0]


class SharedSolves:
    """One solve for each small box of points, at their centroid. A query blends the nearest, so it is continuous."""

    def __init__(self, cloud: OrientedCloud, regression: Regression, scratch_bytes: int) -> None:
        self.cloud = cloud
        self._cell_size = regression.cell_size
        search, points = regression.settings.search, cloud.points
        boxes = box_runs(cloud.codes, min(regression.settings.points_per_solve, len(cloud) // 8 + 1))
        centers = run_means(points, boxes)
        self._patches, self._spacing = regression.solve(cloud, search.index(points), centers, scratch_bytes)
        self._index = search.index(centers)
        areas = self._spacing.square().repeat_interleave(boxes.diff(), output_size=len(points))
        self._winding = WindingTree(points, cloud.normals, areas)
        # 1/2 on a closed surface, 0 on a flat sheet, and -1/2 on the walls of a room.
        self._surface_winding = self._winding(centers[:: len(centers) // 2048 + 1]).median()

    def __call__(self, queries: Tensor) -> Tensor:
        """[Q, 3] in the working frame, neighbours close together -> [Q] values, negative inside; not distances."""
        distances, members = self._index.query(queries, min(_NUM_BLENDED + 1, len(self._spacing)), coherent=True)
        if members.shape[1] <= _NUM_BLENDED:  # So few that all count everywhere.
            distances = torch.cat([distances, 2 * distances[:, -1:]], dim=1)
        values, spacing = self._patches.blend(queries, members, distances, self._spacing)

        # Not in VKSR. Away from the points one small patch decides the sign, and where it errs a stray sheet runs
        # off to the side of the grid. So the winding number, which asks all points, takes over there.
        # A node a cell away from the surface must keep its value, as the mesh is interpolated from it.
        excess = (distances[:, 0].square() - self._cell_size**2).clamp_min(0).sqrt() / spacing - _TRUSTED
        far = (excess > 0).nonzero()[:, 0]
        queries, spacing, excess = (array.index_select(0, far) for array in (queries, spacing, excess))
        trust = (1 - excess / _FADE).clamp_min(0) ** 2
        outsideness, doubt = self._surface_winding - self._winding(queries), _WINDING_DOUBT * trust
        vote = 2 * spacing * excess * (outsideness - outsideness.clamp(-doubt, doubt))
        return values.index_copy_(0, far, trust * values.index_select(0, far) + vote)

    def in_holes(self, places: Tensor) -> Tensor:
        """[Q] whether [Q, 3] places are so far from the points that no patch counts there."""
        distances, nearest = self._index.query(places, 1, coherent=True)
        return distances[:, 0] > (_TRUSTED + _FADE) * self._spacing.index_select(0, nearest[:, 0])
