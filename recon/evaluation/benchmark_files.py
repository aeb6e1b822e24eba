"""The files that a benchmark ships beside its reference surface."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.evaluation.points import Occupancy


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
