"""Points, with what is known about each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Points in the frame and units of their source.

    Attributes:
        points: [N, 3] float32 or float64.
        normals: [N, 3] floats that point out of the surface, of any length.
        colors: [N, 3] uint8 RGB.
        sensors: [N, 3] floats, the place from which each point was measured; NaN where that is unknown.
    """

    points: np.ndarray
    normals: np.ndarray | None = None
    colors: np.ndarray | None = None
    sensors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        """The points picked by a mask, indices or a slice."""
        return replace(self, **{name: rows[selection] for name, rows in vars(self).items() if rows is not None})
