"""Removing lens distortion."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from recon.geometry import Camera

# How far an undistorted image may outgrow its photo. A fisheye's would have no end.
_MAX_GROWTH = 1.5
_NUM_ROWS = 64  # At a time. All at once takes many times the memory of the grid.


@dataclass(frozen=True)
class Lens:
    """A COLMAP camera model with the coefficients that follow its principal point, then a shear of x by y."""

    model: str = "PINHOLE"
    coefficients: tuple[float, ...] = ()
    skew: float = 0.0

    def distort(self, points: np.ndarray) -> np.ndarray:
        """Where [..., 3] points in the camera's frame appear: [..., 2], in focal lengths from the axis."""
        import pycolmap

        model = pycolmap.Camera.create_from_model_name(0, self.model, 1.0, 0, 0)
        model.params = [*model.params[: len(model.params) - len(self.coefficients)], *self.coefficients]
        planar = model.img_from_cam(points.reshape(-1, 3))
        planar[:, 0] += self.skew * planar[:, 1]
        return planar.reshape(*points.shape[:-1], 2)


def undistorted_camera(camera: Camera, lens: Lens) -> Camera:
    """The pinhole camera of the same focal length whose image is as large as the photo can fill."""
    size = np.array(camera.size)
    along = np.linspace(-0.5, 0.5, 33)
    sides = [np.stack([along, np.full_like(along, end)], axis=1) for end in (-0.5, 0.5)]
    outline = np.concatenate([*sides, *np.flip(sides, axis=2)]) * size  # [B, 2], about the image's centre.
    growths = np.arange(0.1, _MAX_GROWTH + 1e-6, 0.002)
    sources = _photo_pixels(camera, lens, size / 2 + growths[:, None, None] * outline) - size / 2  # [G, B, 2]
    is_inside = (abs(sources) <= size / 2).all(axis=(1, 2))
    # Beyond its calibrated range a polynomial folds back into the photo, and would show things twice.
    is_unfolded = ((np.gradient(sources, axis=0) * outline).sum(axis=2) > 0).all(axis=1)
    num_usable = np.logical_and.accumulate(is_inside & is_unfolded).sum()
    if not num_usable:
        raise ValueError(f"the distortion {lens.model} {lens.coefficients} leaves no usable image")
    # Whole pixels, so that near the axis the new pixels fall on the old ones and stay sharp.
    margin = np.floor(size * (growths[num_usable - 1] - 1) / 2).astype(int)
    width, height = (size + 2 * margin).tolist()
    return replace(camera, principal_point=camera.principal_point + margin, size=(width, height))


def undistort(image: np.ndarray, camera: Camera, lens: Lens, pinhole: Camera) -> np.ndarray:
    """Resample an [H, W, C] uint8 image, taken by `camera` through `lens`, to what `pinhole` sees."""
    import torch

    grid = torch.from_numpy(_sampling_grid(_Optics.of(camera), lens, _Optics.of(pinhole)))
    channels = torch.tensor(image).permute(2, 0, 1).float()[:, None]  # As a batch, which runs in parallel.
    grid = grid.expand(len(channels), -1, -1, -1)
    sampled = torch.nn.functional.grid_sample(channels, grid, "bicubic", "border", align_corners=False)
    return sampled[:, 0].round_().clamp_(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


@dataclass(frozen=True)
class _Optics:
    """A camera without its pose, so that the photos of one lens share a sampling grid."""

    focal: tuple[float, ...]
    principal_point: tuple[float, ...]
    size: tuple[int, int]

    @staticmethod
    def of(camera: Camera) -> "_Optics":
        return _Optics(tuple(camera.focal), tuple(camera.principal_point), camera.size)

    def camera(self) -> Camera:
        return Camera(np.eye(3), np.zeros(3), np.array(self.focal), np.array(self.principal_point), self.size)


@lru_cache(maxsize=2)
def _sampling_grid(photo: _Optics, lens: Lens, pinhole: _Optics) -> np.ndarray:
    """[H, W, 2] float32 where each pinhole pixel lies in the photo, from -1 to 1."""
    camera = pinhole.camera()
    width, height = pinhole.size
    grid = np.empty((height, width, 2), np.float32)
    for top in range(0, height, _NUM_ROWS):
        strip = grid[top : top + _NUM_ROWS]
        centers = replace(camera, size=(width, len(strip))).pixel_centers() + np.array([0, top])
        pixels = lens.distort(camera.unproject(centers)) * photo.focal + photo.principal_point
        strip[:] = 2 * pixels / photo.size - 1
    return grid


def _photo_pixels(camera: Camera, lens: Lens, pixels: np.ndarray) -> np.ndarray:
    return lens.distort(camera.unproject(pixels)) * camera.focal + camera.principal_point
