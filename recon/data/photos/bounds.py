"""The box to reconstruct, from masks, sparse points or cameras. Never from a reference."""

from collections.abc import Sequence

import numpy as np

from recon.geometry import Bounds, Camera

MAX_SILHOUETTES = 64
_MARGIN = 0.05  # Added on every side, as a share of the longest.
_GRID_SIDE = 40
_NUM_CARVINGS = 3
_VIEWS_PER_VETO = 16  # So many masks that show a point outweigh one that does not.

Silhouette = tuple[Camera, np.ndarray]  # With [H, W] whether the object is in each pixel.


class EmptyHullError(ValueError):
    """No point lies within the masks of the views that see it."""


def bounds_from_masks(silhouettes: Sequence[Silhouette]) -> Bounds | None:
    """The box of the visual hull, or None if the masks do not enclose one."""
    silhouettes = [(camera, mask) for camera, mask in silhouettes if mask.any()]  # Shrinking can lose a speck.
    if len(silhouettes) < 2:
        return None
    cameras = [camera for camera, _ in silhouettes]
    centroids = [camera.pixel_centers()[mask].mean(axis=0) for camera, mask in silhouettes]
    focus = _meeting_point(cameras, centroids)
    if focus is None:
        return None
    masks = Masks(silhouettes)
    reach = max(np.linalg.norm(camera.center - focus) for camera in cameras)
    lower, upper = focus - reach, focus + reach
    for _ in range(_NUM_CARVINGS):
        cell, centers = (upper - lower) / _GRID_SIDE, grid_centers(lower, upper, (_GRID_SIDE,) * 3)
        hull = centers[masks.hull(centers, float(np.linalg.norm(cell)) / 2)]
        lower, upper = hull.min(axis=0) - cell / 2, hull.max(axis=0) + cell / 2
    is_enclosed = (abs(np.stack([lower, upper]) - focus) < 0.99 * reach).all()
    return _with_margin(lower, upper, "masks") if is_enclosed else None


def grid_centers(lower: np.ndarray, upper: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[X, Y, Z, 3] the centres of the cells that fill a box."""
    return lower + (upper - lower) / shape * (np.moveaxis(np.indices(shape), 0, -1) + 0.5)


class Masks:
    """Silhouettes, ready to carve grids."""

    def __init__(self, silhouettes: Sequence[Silhouette]) -> None:
        from scipy.ndimage import distance_transform_edt

        self._cameras = [camera for camera, _ in silhouettes]
        self._gaps = [distance_transform_edt(~mask) for _, mask in silhouettes]

    def hull(self, centers: np.ndarray, radius: float) -> np.ndarray:
        """[X, Y, Z] whether the ball about each of a grid's [X, Y, Z, 3] centres may touch the object."""
        support = _count_support(centers.reshape(-1, 3), radius, self._cameras, self._gaps)
        return _grow_hull(support.reshape(centers.shape[:3]), len(self._cameras))


def _count_support(centers: np.ndarray, radius: float, cameras: list[Camera], gaps: list[np.ndarray]) -> np.ndarray:
    """[N] how many masks touch each ball about [N, 3] centres, or 0 if it is carved away.

    `gaps` hold each pixel's distance to its mask. The object may leave the frame, so a view has no say
    outside it, and a few masks may be wrong.
    """
    num_for, num_against = np.zeros((2, len(centers)), np.int16)
    alive, coordinates = np.arange(len(centers)), np.ascontiguousarray(centers.T)  # Rows of 3 would be much slower.
    for camera, gap in zip(cameras, gaps, strict=True):
        x, y, z_depth = camera.intrinsics @ camera.rotation @ (coordinates - camera.center[:, None])
        is_ahead, inverse_depth = z_depth > radius, 1 / np.maximum(z_depth, radius)
        x, y = x * inverse_depth, y * inverse_depth
        column, row = x.clip(0.5, camera.size[0] - 0.5), y.clip(0.5, camera.size[1] - 0.5)
        squared_overhang = (x - column) ** 2 + (y - row) ** 2
        gap_there = gap.take(row.astype(np.int32) * camera.size[0] + column.astype(np.int32))
        touches_mask = gap_there**2 + squared_overhang <= (radius * camera.focal.max() * inverse_depth + 1) ** 2
        num_for += is_ahead & touches_mask
        num_against += is_ahead & ~touches_mask & (squared_overhang == 0)
        if (is_kept := num_against <= len(cameras) // _VIEWS_PER_VETO).sum() < 0.9 * len(alive):
            alive, num_for, num_against = alive[is_kept], num_for[is_kept], num_against[is_kept]
            coordinates = coordinates.compress(is_kept, axis=1)
    support = np.zeros(len(centers), int)
    support[alive] = np.where(num_against <= num_for // _VIEWS_PER_VETO, num_for, 0)
    return support


def _grow_hull(support: np.ndarray, num_views: int) -> np.ndarray:
    """[S, S, S] the cells that half the views support, and those joined to them that a quarter do.

    Far from the object, the cones of a few masks cross where no other view looks. Those islands are left out.
    """
    from scipy.ndimage import binary_propagation

    is_possible = support >= max(2, num_views / 4)
    if not is_possible.any():
        raise EmptyHullError
    is_certain = is_possible & (support >= min(num_views / 2, support.max()))
    return binary_propagation(is_certain, mask=is_possible)


def bounds_from_points(points: np.ndarray, cameras: Sequence[Camera]) -> Bounds | None:
    """The box of [N, 3] sparse points without strays and distant background, or None if they are too few."""
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < 50:
        return None
    middle = np.median(points, axis=0)
    distances = np.linalg.norm(points - middle, axis=1)
    reach = max(4 * np.median(distances), *(np.linalg.norm(camera.center - middle) for camera in cameras))
    lower, upper = np.quantile(points[distances <= reach], [0.005, 0.995], axis=0)
    return _with_margin(lower, upper, "sparse points") if (upper > lower).any() else None


def bounds_from_cameras(cameras: Sequence[Camera]) -> Bounds:
    """The cube that cameras frame where their views meet. If they do not meet, one around the cameras."""
    centers = np.stack([camera.center for camera in cameras])
    focus = _meeting_point(cameras, [np.divide(camera.size, 2) for camera in cameras])
    if focus is None:
        middle, reach = centers.mean(axis=0), 2 * np.linalg.norm(np.ptp(centers, axis=0))
        return Bounds(middle - reach, middle + reach, "the cameras' positions")
    half_widths = [camera.project(focus)[1] * (camera.size / camera.focal).max() / 2 for camera in cameras]
    reach = np.median(half_widths)
    return _with_margin(focus - reach, focus + reach, "cameras")


def _meeting_point(cameras: Sequence[Camera], pixels: Sequence[np.ndarray]) -> np.ndarray | None:
    """The [3] point nearest to the rays through one [2] pixel of each camera, if most of them see it."""
    rays = np.stack([camera.unproject(pixel) @ camera.rotation for camera, pixel in zip(cameras, pixels, strict=True)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] < 1e-3:  # Parallel within two degrees.
        return None
    centers = np.stack([camera.center for camera in cameras])
    focus = np.linalg.solve(across.sum(axis=0), np.einsum("vij,vj->i", across, centers))
    return focus if np.mean([camera.sees(focus) for camera in cameras]) > 0.5 else None


def _with_margin(lower: np.ndarray, upper: np.ndarray, source: str) -> Bounds:
    margin = _MARGIN * (upper - lower).max()
    return Bounds(lower - margin, upper + margin, source)
