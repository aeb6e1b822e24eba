"""The map between an input's frame and the working frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Similarity:
    """x -> scale * x + translation, in float64. Axes keep their direction, so normals need no mapping.

    >>> to_working = Similarity.normalising(np.array([10.0, 0, 0]), np.array([14.0, 2, 2]))
    >>> to_working(np.array([[14.0, 1, 2]]))
    array([[0.5 , 0.  , 0.25]])
    """

    scale: float
    translation: tuple[float, float, float]

    @classmethod
    def normalising(cls, lower: np.ndarray, upper: np.ndarray) -> Self:
        """Centres the box between the [3] corners and scales its longest side to 1."""
        lower, upper = lower.astype(np.float64), upper.astype(np.float64)
        scale = 1 / float((upper - lower).max())
        return cls(scale, tuple((-scale * (lower + upper) / 2).tolist()))

    @classmethod
    def around(cls, points: np.ndarray) -> Self:
        """Normalises the bounding box of [N, 3] points."""
        return cls.normalising(*np.array([(column.min(), column.max()) for column in points.T]).T)

    def inverse(self) -> Self:
        x, y, z = self.translation
        return type(self)(1 / self.scale, (-x / self.scale, -y / self.scale, -z / self.scale))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Maps [..., 3] points to float64 [..., 3]."""
        mapped = np.multiply(points, self.scale, dtype=np.float64)
        mapped += self.translation
        return mapped
