"""Shapes for a model to start from, in the working frame."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, embedding_bag, grid_sample, normalize, pad

from cuda_ops.depth_votes import add_votes
from cuda_ops.hilbert import hilbert_order
from cuda_ops.neighbors import NeighborTree
from cuda_ops.pinhole import pack_camera
from recon.data.photos.bounds import MAX_SILHOUETTES, EmptyHullError, Masks, grid_centers
from recon.data.photos.depth_map import DepthMap
from recon.errors import ReconError
from recon.geometry import Bounds, PhotoScene

_GRID_CELLS = 700_000
_NUM_POINTS = 1_000_000  # Kept of the depth maps.
_NUM_NEAREST = 16
_CLEAR_SIDE = 256
_HIDDEN_VOTES = 0.5  # What it counts that a place is hidden. One view that sees through it counts 1.
_BLANK_VOTES = 0.15  # What a view adds to that if it has no depth there. A blank surface yields only chance matches.
_NUM_DEMANDING = 60_000  # Points. Among more, noise would pass for bends.
_UNSEEN_SHARE = 0.12  # Of the demand for cells.
_BENDS = 0.01, 0.2  # What a plane counts for, and the most that anything does.


@dataclass(frozen=True, eq=False)
class Solid:
    """A coarse closed shape, and depth maps that place its surface exactly where they show it.

    Attributes:
        box: [2, 3] its lower and upper corner.
        grid: [X, Y, Z] signed distances, negative inside, at the centres of cells that fill the box.
        seen: [P, 9] as `DepthMap.sample` gives them, in the box.
    """

    box: Tensor
    grid: Tensor
    maps: Sequence[DepthMap]
    seen: Tensor
    has_masks: bool = False

    @property
    def _cell(self) -> Tensor:
        return (self.box[1] - self.box[0]) / self.box.new_tensor(self.grid.shape)

    @cached_property
    def _tree(self) -> NeighborTree:
        return NeighborTree(self.seen[:, :3])

    def distances(self, points: Tensor, sizes: Tensor) -> Tensor:
        """[N] signed distances of [N, 3] points, for cells of [N] sizes. A few sizes away they are rough."""
        coordinates = (2 * (points - self.box[0]) / (self.box[1] - self.box[0]) - 1).flip(1)[None, None, None]
        coarse = grid_sample(self.grid[None, None], coordinates, padding_mode="border", align_corners=False).flatten()
        if len(self.seen) < _NUM_NEAREST:
            return coarse
        bands = (1.2 * sizes).clamp_max(self._cell.max())
        sums, near, through, _, unknown = _votes(points, bands, self.maps).T
        grid_votes = _HIDDEN_VOTES + _BLANK_VOTES * unknown
        weights = near + through + grid_votes
        fused = (sums + through * bands + grid_votes * coarse.clamp(-bands, bands)) / weights
        fused = coarse.where((near < 0.25 * weights) & (coarse * fused.sign() > fused.abs()), fused)
        # Averaging depth maps thickens what is thin, and fills crevices. The nearest points' planes do neither.
        distances, rows = self._tree.query(points, _NUM_NEAREST)
        local = _height_above(points, self.seen, rows)
        return local.where((distances[:, -1] < 2.4 * sizes) & ((local > 0) | (through < near + 1)), fused)

    def is_clear(self, points: Tensor, radii: Tensor) -> Tensor:
        """[N] whether the balls about [N, 3] points touch the box, and the maps agree that they are empty."""
        _, near, through, _, _ = _votes(points, radii, self.maps).T
        is_inside = ((points + radii[:, None] > self.box[0]) & (points - radii[:, None] < self.box[1])).all(dim=1)
        return is_inside & (through >= 2) & (near == 0)

    def colors(self, points: Tensor) -> Tensor:
        """[N, 3] in 0..1, of the seen surface nearest to [N, 3] points."""
        if len(self.seen) < 4:
            return torch.full_like(points, 0.5)
        return embedding_bag(self._tree.query(points, 4)[1], self.seen[:, 6:].contiguous())

    def clear_depths(self) -> Tensor:
        """[V, S, S] float16: up to which z-depth each map, stretched to a square, shows space to be empty."""
        return torch.cat([-adaptive_max_pool2d(-each.z_depth[None], _CLEAR_SIDE) for each in self.maps]).half()

    def demand(self) -> tuple[Tensor, Tensor, Tensor]:
        """Where cells are wanted: most where many pixels show the surface, and where it bends.

        Returns:
            [N, 3] surface points; their [N] shares, which sum to 1; and the [N] area that each stands for.
        """
        cell = self._cell
        points = self.box[0] + cell * ((self.grid.abs() < cell.max() / 2).nonzero() + 0.5)
        shares, areas = points.new_full((len(points),), _UNSEEN_SHARE), (cell.mean() ** 2).expand(len(points))
        seen = self.seen[:: len(self.seen) // _NUM_DEMANDING + 1].contiguous()
        if len(seen) < 2 * _NUM_NEAREST:
            return points, shares / shares.sum(), areas
        own, (demand, own_areas) = seen[:, :3], _demand_of_points(seen)
        if self.has_masks:  # Within a mask, a pixel without a depth shows surface all the same.
            gaps = self._tree.query(points, 1)[0][:, 0] > cell.max()
            blanks = gaps * _votes(points, torch.zeros_like(shares), self.maps)[:, 4] / len(self.maps)
            shares = shares + 4 * blanks
        shares = torch.cat([shares / max(len(points), 1), demand * (1 - _UNSEEN_SHARE) / demand.sum()])
        return torch.cat([points, own]), shares / shares.sum(), torch.cat([areas, own_areas])


def _demand_of_points(seen: Tensor) -> tuple[Tensor, Tensor]:
    """The [P] demand of [P, 6+] points and normals, up to a factor, and the [P] area that each stands for."""
    points = seen[:, :3].contiguous()
    distances, rows = NeighborTree(points).query(points, 2 * _NUM_NEAREST)
    radii = distances[:, -1].clamp_min(1e-5)
    normals = normalize(embedding_bag(rows, seen[:, 3:6].contiguous()))
    bends = (points[rows] @ normals[..., None]).std(dim=(1, 2)) / radii
    radii = radii.clamp_max(4 * radii.median())  # Strays stand for little.
    # The radius evens out half of the crowding of the pixels.
    return (_BENDS[0] + bends).clamp_max(_BENDS[1]) ** 1.5 * radii, math.pi * radii.square() / rows.shape[1]


def ball(bounds: Bounds, device: torch.device) -> Solid:
    """In the middle of the bounds."""
    offsets = _centers(bounds) - (bounds.lower + bounds.upper) / 2
    box = _box(bounds, device)
    grid = box.new_tensor(np.linalg.norm(offsets, axis=-1) - 0.35 * (bounds.upper - bounds.lower).min())
    return Solid(box, grid, (), box.new_empty(0, 9))


def carve(scene: PhotoScene, maps: Sequence[DepthMap], device: torch.device) -> Solid:
    """What lies behind the depth maps and within the masks."""
    bounds, box, centers = scene.bounds, _box(scene.bounds, device), _centers(scene.bounds)
    share = _NUM_POINTS / max(sum(int(each.is_surface.sum()) for each in maps), 1)
    seen = torch.cat([each.sample(share) for each in maps])
    seen = seen[((seen[:, :3] > box[0]) & (seen[:, :3] < box[1])).all(dim=1)]
    seen = seen[hilbert_order(seen[:, :3].contiguous())] if len(seen) else seen

    cell = (bounds.upper - bounds.lower) / centers.shape[:3]
    is_inside = _hull(maps, centers, cell.max() / 2) if scene.has_masks else np.ones(centers.shape[:3], bool)
    points, band = box.new_tensor(centers[is_inside]), cell.max()
    sums, _, through, hidden, unknown = _votes(points, points.new_full((len(points),), band), maps).T
    # Without masks, a pixel that has no depth is as a rule sky or a plain backdrop.
    leaning = (
        1 + _BLANK_VOTES / _HIDDEN_VOTES * unknown if scene.has_masks else 2 * hidden / (hidden + unknown + 0.1) - 1
    )
    if len(seen) >= _NUM_NEAREST:
        # Where no camera looks, the nearest surface goes on, in place of its shadow.
        is_hidden = hidden > 2 * unknown
        in_gap = torch.zeros_like(is_hidden)
        if not scene.has_masks:
            in_gap = _votes(points, torch.zeros_like(hidden), (each.gaps() for each in maps))[:, 2] > 0
        unsure, planes = ((through < 2) & (is_hidden | in_gap)).nonzero()[:, 0], _merged(seen, band)
        distances, rows = NeighborTree(planes[:, :3]).query(points[unsure], min(8, len(planes)))
        cosines = _height_above(points[unsure], planes, rows) / distances.mean(dim=1)
        leaning[unsure[cosines > 0]] = -1
        # A ray through a gap ends somewhere, so it spares what lies squarely behind a seen surface.
        is_spared = (cosines < -0.6) | ((cosines < 0) & (distances[:, 0] < 1.5 * band))
        leaning[unsure[in_gap[unsure] & ~is_spared]] = -1
    is_inside[is_inside] = (sums / band + through < _HIDDEN_VOTES * leaning).cpu().numpy()
    if not is_inside.any():
        raise ReconError(
            "The photos agree on no surface within the bounds. Check that the cameras and masks belong to "
            "these photos and that neighbouring photos overlap, or set data.bounds. For a subject without "
            "texture, try model=sparse_voxels model.start=fog."
        )
    # Ground and walls go on beyond the bounds.
    padded = np.pad(is_inside, 1) if scene.has_masks or is_inside.all() else np.pad(is_inside, 1, "edge")
    inside, outside = distance_transform_edt(padded, cell), distance_transform_edt(~padded, cell)
    distances = np.where(padded, cell.min() / 2 - inside, outside - cell.min() / 2)
    return Solid(box, box.new_tensor(gaussian_filter(distances, 0.8)[1:-1, 1:-1, 1:-1]), maps, seen, scene.has_masks)


def _height_above(points: Tensor, oriented: Tensor, rows: Tensor) -> Tensor:
    """[N] the mean signed distance of [N, 3] points from the planes of [N, K] rows of [P, 6+] points and normals."""
    normals = oriented[:, 3:6]
    planes = torch.cat([normals, -(oriented[:, :3] * normals).sum(1, keepdim=True)], dim=1)
    return (embedding_bag(rows, planes) * pad(points, (0, 1), value=1.0)).sum(1)


def _merged(rows: Tensor, cell: float) -> Tensor:
    """The mean of the [P, C] rows whose first three columns fall in each cell of a grid."""
    keys = (((rows[:, :3] + 1) / cell).long() << rows.new_tensor([40, 20, 0], dtype=torch.int64)).sum(1)
    ordered, order = keys.sort(stable=True)
    starts = pad(ordered.diff(), (1, 0), value=1).nonzero()[:, 0]
    return embedding_bag(order, rows, starts)


def _hull(maps: Sequence[DepthMap], centers: np.ndarray, radius: float) -> np.ndarray:
    chosen = (maps[index] for index in np.random.default_rng(0).permutation(len(maps))[:MAX_SILHOUETTES])
    try:
        return Masks([(each.camera, each.z_depth.isfinite().cpu().numpy()) for each in chosen]).hull(centers, radius)
    except EmptyHullError:
        raise ReconError("No point in the bounds is inside the masks. Check data.bounds and the masks.") from None


def _votes(points: Tensor, bands: Tensor, maps: Iterable[DepthMap]) -> Tensor:
    """[N, 5] as in `add_votes`."""
    points, votes = points.contiguous(), points.new_zeros(len(points), 5)
    for each in maps:
        camera = pack_camera(each.camera.rotation, each.camera.center, each.camera.intrinsics, points.device)
        add_votes(points, bands, camera, each.z_depth, each.normal.float(), votes)
    return votes


def _centers(bounds: Bounds) -> np.ndarray:
    extent = bounds.upper - bounds.lower
    shape = np.ceil(extent * (_GRID_CELLS / extent.prod()) ** (1 / 3)).clip(4, 512).astype(int)
    return grid_centers(bounds.lower, bounds.upper, tuple(shape))


def _box(bounds: Bounds, device: torch.device) -> Tensor:
    return torch.tensor(np.stack([bounds.lower, bounds.upper]), dtype=torch.float32, device=device)
