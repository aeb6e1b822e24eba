"""The camera files that both the photo layouts and the protocols read."""

import zipfile
import zlib
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.geometry.similarity import Similarity


def find_idr_cameras(folder: Path) -> Path | None:
    """IDR's camera file in a scene's folder, or else NeuS's."""
    return next((path for name in ("cameras.npz", "cameras_sphere.npz") if (path := folder / name).is_file()), None)


def read_idr_cameras(path: Path) -> tuple[np.ndarray, Similarity]:
    """Read a cameras.npz.

    Returns:
        [V, 3, 4] projections from the world to pixels, whose centres are at whole numbers, and
        `scale_mat`: the map from the frame in which the object fills the unit sphere to the world.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            keys = takewhile(arrays.__contains__, (f"world_mat_{index}" for index in count()))
            projections = np.stack([arrays[key][:3].reshape(3, 4) for key in keys]).astype(np.float64)
            scale_mat = arrays.get("scale_mat_0", np.eye(4)).astype(np.float64)
            return projections, Similarity(float(scale_mat[0, 0]), tuple(scale_mat[:3, 3].tolist()))
    except (OSError, ValueError, EOFError, IndexError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise ReconError(
            f"Cannot read {path}: it is missing, damaged or has no world_mat_0. Use the dataset's own file."
        ) from error


def read_trajectory(path: Path) -> np.ndarray:
    """The [V, 4, 4] camera-to-world matrices of a Tanks and Temples .log file."""
    try:
        return np.array(path.read_text("utf-8-sig").split(), np.float64).reshape(-1, 19)[:, 3:].reshape(-1, 4, 4)
    except (OSError, ValueError) as error:
        raise ReconError(
            f"Cannot read {path}: it is missing or damaged. Give a .log file with five lines for each "
            "camera: three integers, then a 4 x 4 matrix."
        ) from error
