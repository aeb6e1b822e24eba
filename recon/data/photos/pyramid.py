"""Photos at halved sizes, within a memory budget."""

from collections import OrderedDict

import numpy as np
from PIL import Image

from recon.geometry import Camera, Photo, View


def level_camera(camera: Camera, level: int) -> Camera:
    """The camera of a photo halved `level` times. Odd sizes are rounded up, and no pixel is cropped."""
    width, height = (-(-length // 2**level) for length in camera.size)
    return camera.resized((width, height))


def resize(photo: Photo, size: tuple[int, int]) -> Photo:
    """The photo at (width, height), without aliasing."""

    def resized(pixels: np.ndarray) -> np.ndarray:
        # A box filter would shift pixels by up to half their width where the ratio is not whole.
        return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))

    if photo.rgb.shape[1::-1] == size:
        return photo
    return Photo(resized(photo.rgb), None if photo.mask is None else resized(photo.mask))


class PhotoPyramids:
    """Reads levels of views on demand, and keeps the most recent ones, as 8-bit, up to `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._num_bytes = 0
        self._photos: OrderedDict[tuple[View, int], Photo] = OrderedDict()

    def get(self, view: View, level: int) -> tuple[Camera, Photo]:
        """The view halved `level` times. The photo is shared, so do not write to it."""
        camera = level_camera(view.camera, level)
        photo = self._photos.get((view, level))
        if photo is None:
            photo = self._photos[view, level] = resize(view.read_photo(), camera.size)
            self._num_bytes += _size_in_bytes(photo)
        self._photos.move_to_end((view, level))
        while self._num_bytes > self._max_bytes:
            self._num_bytes -= _size_in_bytes(self._photos.popitem(last=False)[1])
        return camera, photo


def _size_in_bytes(photo: Photo) -> int:
    return photo.rgb.nbytes + (0 if photo.mask is None else photo.mask.nbytes)
