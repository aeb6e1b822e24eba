"""The files that a benchmark ships beside its reference surface."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from recon.errors import ReconError
from recon.evaluation.dtu import Observability
from recon.evaluation.points import Occupancy
from recon.evaluation.tanks_and_temples import CropVolume


@contextmanager
def _reading(path: Path, expected: str) -> Iterator[None]:
    if not path.is_file():
        raise ReconError(f"Cannot read {path}: there is no such file. It should hold {expected}.")
    try:
        yield
    except Exception as error:  # The parsers have no common error for a damaged file.
        raise ReconError(
            f"Cannot read {path}: it is damaged, or does not hold {expected}. Check it, or fetch it again."
        ) from error


def _finite(values: object, *shape: int) -> np.ndarray:
    return np.asarray_chkfinite(values, dtype=np.float64).reshape(shape)


def read_occupancy(path: Path) -> Occupancy:
    """Read ConvONet's points.npz."""
    with _reading(path, "`points` and their `occupancies`"), path.open("rb") as file:
        archive = np.load(file, allow_pickle=False)
        points, inside = _finite(archive["points"], -1, 3), archive["occupancies"]
        if len(inside) != len(points):
            inside = np.unpackbits(inside)[: len(points)]
        return Occupancy(points, inside.reshape(len(points)).astype(bool))


def read_observability(path: Path) -> Observability:
    """Read DTU's ObsMaskN_10.mat."""
    with _reading(path, "DTU's `ObsMask`, `BB` and `Res`"):
        content = loadmat(path)
        grid, cell_size = content["ObsMask"].astype(bool), _finite(content["Res"]).item()
        if grid.ndim != 3 or cell_size <= 0:
            raise ValueError
        box = _finite(content["BB"], 2, 3).astype(np.float32)  # The official script rounds it so.
        return Observability(grid, box.astype(np.float64), cell_size)


def read_plane(path: Path) -> np.ndarray:
    """The [4] coefficients in DTU's PlaneN.mat."""
    with _reading(path, "DTU's ground plane `P`"):
        return _finite(loadmat(path)["P"], 4)


def read_crop_volume(path: Path) -> CropVolume:
    """Read a Tanks and Temples scene's .json file."""
    with _reading(path, "a crop volume"):
        content = json.loads(path.read_bytes())
        axis = ["X", "Y", "Z"].index(content["orthogonal_axis"].upper())
        polygon = np.delete(_finite(content["bounding_polygon"], -1, 3), axis, axis=1)
        return CropVolume(axis, float(content["axis_min"]), float(content["axis_max"]), polygon)


def read_similarity(path: Path) -> np.ndarray:
    """The [4, 4] matrix in a Tanks and Temples scene's _trans.txt."""
    with _reading(path, "a 4 x 4 similarity"):
        matrix = _finite(path.read_text("utf-8-sig").split(), 4, 4)
        if np.linalg.det(matrix) <= 0:
            raise ValueError
        return matrix


def read_sampled_frames(path: Path, num_frames: int) -> np.ndarray:
    """[V] the video frames, counted from 0, that a scene's _mapping_reference.txt names as its photos."""
    with _reading(path, f"the places of the photos among the trajectory's {num_frames} video frames"):
        frames = np.array(path.read_text("utf-8-sig").split(), np.int64)[3::2] - 1
        if not 0 <= frames.min() <= frames.max() < num_frames:
            raise ValueError
        return frames
