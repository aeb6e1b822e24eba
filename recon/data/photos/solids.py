"""Shapes for a model to start from, as [X, Y, Z] signed distances at the centres of cells that fill the bounds."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter

from recon.data.photos.bounds import MAX_SILHOUETTES, EmptyHullError, Masks, grid_centers
from recon.data.photos.neighbors import neighbor_views
from recon.data.photos.pyramid import crop_to_mask, resize
from recon.data.photos.stereo import NUM_NEIGHBORS, is_seen_through, rough_depths
from recon.errors import ReconError
from recon.geometry import Bounds, Camera, Photo, PhotoScene

_SILHOUETTE_SIDE = 400
_STEREO_SIDE = 128


def sphere_distances(scene: PhotoScene, side: int) -> np.ndarray:
    """A ball in the middle of the bounds. The grid has `side` cells along their longest side."""
    lower, upper = scene.bounds.lower, scene.bounds.upper
    centers = grid_centers(lower, upper, _grid_shape(scene.bounds, side))
    return np.linalg.norm(centers - (lower + upper) / 2, axis=-1) - 0.35 * (upper - lower).min()


def hull_distances(scene: PhotoScene, side: int, stereo: torch.device | None = None) -> np.ndarray:
    """The masks' visual hull, in a grid with `side` cells along the bounds' longest side.

    Args:
        stereo: A device on which to also carve out the hollows that no silhouette shows.
    """
    bounds, shape = scene.bounds, _grid_shape(scene.bounds, side)
    chosen = tuple(scene.views[index] for index in np.random.default_rng(0).permutation(len(scene.views)))
    scene = replace(scene, views=chosen[:MAX_SILHOUETTES])
    with ThreadPoolExecutor(4) as pool:
        photos = list(pool.map(lambda view: _shrunk(view.camera, view.read_photo(), _SILHOUETTE_SIDE), scene.views))
    cell, centers = (bounds.upper - bounds.lower) / shape, grid_centers(bounds.lower, bounds.upper, shape)
    try:
        is_inside = Masks([(camera, photo.mask >= 64) for camera, photo in photos]).hull(centers, cell.max() / 2)
    except EmptyHullError:
        raise ReconError("No point in the bounds is inside the masks. Check data.bounds and the masks.") from None
    if stereo is not None:
        photos = [_shrunk(*crop_to_mask(*pair, margin=0.05), _STEREO_SIDE) for pair in photos]
        tolerance = 2 * cell.max()
        depths = rough_depths(photos, neighbor_views(scene, NUM_NEIGHBORS), bounds, tolerance, stereo)
        is_inside[is_inside] = ~is_seen_through(centers[is_inside], [camera for camera, _ in photos], depths, tolerance)
    padded = np.pad(is_inside, 1)
    inside, outside = distance_transform_edt(padded, cell), distance_transform_edt(~padded, cell)
    distances = np.where(padded, cell.min() / 2 - inside, outside - cell.min() / 2)
    return gaussian_filter(distances, 0.8)[1:-1, 1:-1, 1:-1]


def _grid_shape(bounds: Bounds, side: int) -> tuple[int, ...]:
    extent = bounds.upper - bounds.lower
    return tuple(np.ceil(side * extent / extent.max()).clip(min=4).astype(int))


def _shrunk(camera: Camera, photo: Photo, side: int) -> tuple[Camera, Any]:
    width, height = np.ceil(np.multiply(camera.size, min(side / max(camera.size), 1))).astype(int).tolist()
    return camera.resized((width, height)), resize(photo, (width, height))
