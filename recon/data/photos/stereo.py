"""Rough depth maps by plane sweeping, and the space that they show to be empty."""

from collections.abc import Sequence

import numpy as np
import torch

from cuda_ops.plane_sweep import sweep_planes
from recon.geometry import Bounds, Camera, Photo
from recon.geometry.camera_pair import camera_pair

NUM_NEIGHBORS = 6
_NUM_PLANES = 96
_NUM_MATCHED = 4  # Of the neighbours. The better half counts, as the others may not see the point.
_MIN_SCORE = 0.7
_MIN_CONFIRMATIONS = 2


def rough_depths(
    photos: Sequence[tuple[Camera, Photo]],
    neighbors: np.ndarray,
    bounds: Bounds,
    tolerance: float,
    device: torch.device,
) -> list[np.ndarray]:
    """[H, W] z-depths of small photos with masks, and 0 wherever they are in doubt.

    Args:
        neighbors: [V, K] the views to compare each with, best first.
        tolerance: Others confirm a depth if theirs are within this distance of it.
    """
    grays = [torch.from_numpy(photo.rgb.mean(axis=2) / 255).to(device, torch.float32) for _, photo in photos]
    depths = []
    for (camera, photo), gray, others in zip(photos, grays, neighbors, strict=True):
        corner_depths = camera.project(bounds.corners())[1]
        far = max(corner_depths.max(), tolerance)
        z_depths = 1 / torch.linspace(1 / max(corner_depths.min(), far / 10), 1 / far, _NUM_PLANES, device=device)
        best = second = gray.new_full((), -1.0)
        for other in others[:_NUM_MATCHED]:
            pair = camera_pair(camera, photos[other][0], device)
            scores = sweep_planes(pair, gray, grays[other], z_depths, epsilon=1e-4)
            best, second = best.maximum(scores), second.maximum(best.minimum(scores))
        score, plane = (best + second).max(dim=0)
        assert photo.mask is not None
        depths.append((z_depths[plane] * (score > 2 * _MIN_SCORE)).cpu().numpy() * (photo.mask > 127))

    confirmed = []
    for (camera, _), depth, others in zip(photos, depths, neighbors, strict=True):
        points = camera.center + depth[..., None] * camera.ray_directions()
        votes = sum(abs(_clearance(points, photos[other][0], depths[other])) < tolerance for other in others)
        confirmed.append(depth * (votes >= _MIN_CONFIRMATIONS))
    return confirmed


def is_seen_through(
    points: np.ndarray, cameras: Sequence[Camera], depths: Sequence[np.ndarray], tolerance: float
) -> np.ndarray:
    """[N] whether at least two views see past each of [N, 3] points, and more than see a surface there."""
    past, at = np.zeros((2, len(points)), int)
    for camera, depth in zip(cameras, depths, strict=True):
        clearance = _clearance(points, camera, depth)
        past += clearance >= tolerance
        at += abs(clearance) < tolerance
    return past > np.maximum(at, 1)


def _clearance(points: np.ndarray, camera: Camera, depth: np.ndarray) -> np.ndarray:
    """[...] how far a depth map lies behind [..., 3] points, or -inf where it says nothing."""
    pixels, z_depth = camera.project(points)
    padded = np.pad(depth, 1)
    found = padded[tuple((pixels[..., axis] + 1).clip(0, camera.size[axis] + 1).astype(int) for axis in (1, 0))]
    return np.where((found > 0) & (z_depth > 0), found - z_depth, -np.inf)
