"""The three files of a COLMAP model, as text or binary.

Not left to pycolmap, which cuts a name at its first space, fills the memory if a file is cut short, and takes a
gigabyte for a million points. Rigs and frames are not read: they repeat the poses, and go stale when those are edited.
"""

from __future__ import annotations

import logging
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recon.data.formats.text import filled_lines, open_text
from recon.errors import ReconError
from recon.geometry import PointCloud

if TYPE_CHECKING:
    import pycolmap

log = logging.getLogger(__name__)

T = TypeVar("T")
_COUNT, _CAMERA, _IMAGE = struct.Struct("<Q"), struct.Struct("<IiQQ"), struct.Struct("<I7dI")
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8")])
_FEATURE_BYTES, _SIGHTING_BYTES = 24, 8


class PosedImage(NamedTuple):
    name: str
    camera: pycolmap.Camera
    world_to_camera: pycolmap.Rigid3d


def read_images(camera_file: Path) -> list[PosedImage]:
    """Those of the model of a cameras.bin or cameras.txt, by name."""
    import pycolmap

    cameras = _read(camera_file, _binary_cameras, _text_cameras)
    images = []
    for name, camera_id, (w, x, y, z, *shift) in _read(camera_file.with_stem("images"), _binary_images, _text_images):
        if camera_id not in cameras:
            raise ReconError(f"{camera_file} lacks camera {camera_id}, of {name}. Copy or export it again.")
        rotation = pycolmap.Rotation3d(np.array([x, y, z, w]) / np.linalg.norm([x, y, z, w]))
        images.append(
            PosedImage(name.replace("\\", "/"), cameras[camera_id], pycolmap.Rigid3d(rotation, np.array(shift)))
        )
    return sorted(images, key=lambda image: image.name)


def read_points(camera_file: Path) -> PointCloud | None:
    """The model's sparse points in the order of their ids, if it has any."""
    path = camera_file.with_stem("points3D")
    if not path.exists():
        log.warning("%s is missing, so the scene has no sparse points.", path)
        return None
    points = _read(path, _binary_points, _text_points)
    order = np.argsort(points["id"])
    return PointCloud(points["position"][order], colors=points["color"][order]) if len(points) else None


def _read(path: Path, binary: Callable[[bytes], T], text: Callable[[TextIO], T]) -> T:
    try:
        if path.suffix == ".bin":
            return binary(path.read_bytes())
        with open_text(path) as file:
            return text(file)
    except OSError as error:
        raise ReconError(f"{path} is missing or cannot be read: {error.strerror}. Copy it again.") from error
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise ReconError(f"{path} is cut short or damaged ({error}). Copy or export it again.") from error


def _blank_camera(model: int | str, width: int, height: int) -> pycolmap.Camera:
    import pycolmap

    try:
        return pycolmap.Camera.create_from_model_id(0, pycolmap.CameraModelId(model), 1.0, width, height)
    except (ValueError, LookupError):
        raise ValueError(f"pycolmap {pycolmap.__version__} knows no camera model {model}") from None


def _binary_cameras(content: bytes) -> dict[int, pycolmap.Camera]:
    cameras, position = {}, _COUNT.size
    for _ in range(*_COUNT.unpack_from(content)):
        camera_id, *header = _CAMERA.unpack_from(content, position)
        camera = cameras[camera_id] = _blank_camera(*header)
        camera.params = np.frombuffer(content, "<f8", len(camera.params), position + _CAMERA.size).tolist()
        position += _CAMERA.size + camera.params.nbytes
    return cameras


def _binary_images(content: bytes) -> list[tuple[str, int, list[float]]]:
    images, position = [], _COUNT.size
    for _ in range(*_COUNT.unpack_from(content)):
        _, *pose, camera_id = _IMAGE.unpack_from(content, position)
        name_end = content.index(b"\0", position + _IMAGE.size)
        images.append((content[position + _IMAGE.size : name_end].decode(errors="replace"), camera_id, pose))
        position = name_end + 1 + _COUNT.size + _FEATURE_BYTES * _COUNT.unpack_from(content, name_end + 1)[0]
    if position > len(content):
        raise ValueError("the last image's features are cut short")
    return images


def _binary_points(content: bytes) -> np.ndarray:
    starts, position, size = [], _COUNT.size, _POINT.itemsize
    for _ in range(*_COUNT.unpack_from(content)):
        starts.append(position)
        position += size + _COUNT.size + _SIGHTING_BYTES * _COUNT.unpack_from(content, position + size)[0]
    if position > len(content):
        raise ValueError("the last point's track is cut short")
    if not starts:
        return np.empty(0, _POINT)
    return sliding_window_view(np.frombuffer(content, np.uint8), size)[starts].view(_POINT)[:, 0]


def _records(file: TextIO) -> Iterator[str]:
    return (line for line in filled_lines(file) if not line.lstrip().startswith("#"))


def _text_cameras(file: TextIO) -> dict[int, pycolmap.Camera]:
    cameras = {}
    for camera_id, model, width, height, *parameters in map(str.split, _records(file)):
        camera = cameras[int(camera_id)] = _blank_camera(model, int(width), int(height))
        if len(parameters) != len(camera.params):
            raise ValueError(f"camera {camera_id} has {len(parameters)} parameters, and {model} {len(camera.params)}")
        camera.params = np.array(parameters, float).tolist()
    return cameras


def _text_images(file: TextIO) -> list[tuple[str, int, list[float]]]:
    images = []
    for line in _records(file):
        _, *pose, camera_id, name = line.strip().split(maxsplit=9)
        images.append((name, int(camera_id), np.array(pose, float).reshape(7).tolist()))
        next(file, None)  # Its features, which may be none.
    return images


def _text_points(file: TextIO) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # Of having no rows.
        return np.loadtxt(_records(file), _POINT, usecols=range(8), ndmin=1)
