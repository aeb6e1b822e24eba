"""Shapes for a model to start from, as [X, Y, Z] signed distances at the centres of cells that fill the bounds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from recon.data.photos.bounds import MAX_SILHOUETTES, EmptyHullError, Masks, Silhouette, grid_centers
from recon.data.photos.pyramid import resize
from recon.errors import ReconError
from recon.geometry import Bounds, PhotoScene, View

_SILHOUETTE_SIDE = 400


def sphere_distances(scene: PhotoScene, side: int) -> np.ndarray:
    """A ball in the middle of the bounds. The grid has `side` cells along their longest side."""
    lower, upper = scene.bounds.lower, scene.bounds.upper
    centers = grid_centers(lower, upper, _grid_shape(scene.bounds, side))
    return np.linalg.norm(centers - (lower + upper) / 2, axis=-1) - 0.35 * (upper - lower).min()


def hull_distances(scene: PhotoScene, side: int) -> np.ndarray:
    """The masks' visual hull, in a grid with `side` cells along the bounds' longest side."""
    bounds, shape = scene.bounds, _grid_shape(scene.bounds, side)
    chosen = np.random.default_rng(0).permutation(len(scene.views))[:MAX_SILHOUETTES]
    with ThreadPoolExecutor(4) as pool:
        silhouettes = list(pool.map(_silhouette, [scene.views[index] for index in chosen]))
    try:
        is_inside = Masks(silhouettes).hull(grid_centers(bounds.lower, bounds.upper, shape), radius=0.0)
    except EmptyHullError:
        raise ReconError("No point in the bounds is inside the masks. Check data.bounds and the masks.") from None
    padded, cell = np.pad(is_inside, 1), (bounds.upper - bounds.lower) / shape
    inside, outside = distance_transform_edt(padded, cell), distance_transform_edt(~padded, cell)
    distances = np.where(padded, cell.min() / 2 - inside, outside - cell.min() / 2)
    return gaussian_filter(distances, 0.8)[1:-1, 1:-1, 1:-1]


def _grid_shape(bounds: Bounds, side: int) -> tuple[int, ...]:
    extent = bounds.upper - bounds.lower
    return tuple(np.ceil(side * extent / extent.max()).clip(min=4).astype(int))


def _silhouette(view: View) -> Silhouette:
    width, height = np.ceil(np.multiply(view.camera.size, min(_SILHOUETTE_SIDE / max(view.camera.size), 1))).astype(int)
    mask = resize(view.read_photo(), (width, height)).mask
    assert mask is not None
    return view.camera.resized((width, height)), mask >= 64
