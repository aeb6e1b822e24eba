"""Telling a model with depth from one that was fitted to a panorama.

A camera that only turns still gives a model with small errors and wide angles: a wrong lens makes up for the rest.
"""

from collections import defaultdict

import numpy as np
import pycolmap
from scipy.optimize import minimize

_NUM_PAIRS = 8
_MIN_SHARED = 20


def parallax(model: pycolmap.Reconstruction) -> float:
    """In pixels, how far features typically move between distant photos, beyond what turning any lens explains."""
    image_ids = sorted(model.reg_image_ids())
    pairs = [_widest_pair(model, image_id) for image_id in image_ids[:: 1 + len(image_ids) // _NUM_PAIRS]]
    focal = np.median([camera.mean_focal_length() for camera in model.cameras.values()])

    def unexplained(planar: np.ndarray, lens: np.ndarray) -> float:
        zoom, distortion = np.exp(lens[0].clip(-1, 1)), lens[1].clip(-0.5, 0.5)
        rays = np.insert(planar * (1 + distortion * np.square(planar).sum(axis=2, keepdims=True)), 2, zoom, axis=2)
        first, second = (rays / np.linalg.norm(rays, axis=2, keepdims=True)).swapaxes(0, 1)
        left, _, right = np.linalg.svd(first.T @ second)
        return focal * zoom * np.median(np.linalg.norm(first @ left @ right - second, axis=1))

    def least(planar: np.ndarray) -> float:
        options = {"initial_simplex": [[0, 0], [0.2, 0], [0, 0.1]], "maxfev": 80}
        return minimize(lambda lens: unexplained(planar, lens), np.zeros(2), method="Nelder-Mead", options=options).fun

    return float(np.median([least(planar) for planar in pairs if len(planar)] or [0]))


def _widest_pair(model: pycolmap.Reconstruction, image_id: int) -> np.ndarray:
    """[N, 2, 2] matches with the farthest photo that has enough of them, in focal lengths from each one's axis."""

    def planar(image_id: int, row: int) -> np.ndarray:
        image = model.images[image_id]
        camera = model.cameras[image.camera_id]
        return (image.points2D[row].xy - camera.params[camera.principal_point_idxs()]) / camera.mean_focal_length()

    image, shared = model.images[image_id], defaultdict(list)
    for row in image.get_observation_point2D_idxs():
        for element in model.points3D[image.points2D[row].point3D_id].track.elements:
            if element.image_id != image_id:
                shared[element.image_id].append((row, element.point2D_idx))

    def merit(other: int) -> tuple[int, float]:
        distance = np.linalg.norm(model.images[other].projection_center() - image.projection_center())
        return min(len(shared[other]), _MIN_SHARED), float(distance)

    other = max(shared, key=merit, default=image_id)
    return np.array([(planar(image_id, own), planar(other, theirs)) for own, theirs in shared[other][:300]])
