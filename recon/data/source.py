"""The `data` group of the config: where the input is, and how to prepare it."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from recon.data.geometry_files import read_geometry
from recon.data.range_scans import read_range_scans
from recon.errors import ReconError
from recon.geometry import Mesh, PointCloud
from recon.settings import Settings

_DEFAULT_MESH_SAMPLES = 100_000


class DataSource(Settings):
    """An input and its preparation. configs/data/path.yaml describes each setting."""

    path: Path | None = None
    root: Path | None = None
    scene: str | None = Field(default=None, coerce_numbers_to_str=True)
    num_points: PositiveInt | None = None
    noise: NonNegativeFloat = 0.0
    masks: bool = True

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if self.path is None:
            raise ValueError("There is no input. Give data.path=FILE_OR_FOLDER.")
        if not self.path.exists():
            raise ValueError(f"data.path: {self.path} does not exist. Check the path.")
        return self

    def load(self, seed: int) -> PointCloud:
        """Read the input, in its own frame and units. `seed` fixes the sampling and the noise."""
        assert self.path is not None
        # A stream of its own: a score that sampled the same points again would hide the sampling floor.
        rng = np.random.default_rng([seed, *b"input"])
        geometry = (
            read_range_scans(self.path) if self.path.suffix.lower() == ".conf" else read_geometry(self.path)
        )
        cloud = self._sample(geometry, rng)
        return _add_noise(cloud, self.noise, rng) if self.noise else cloud

    def _sample(self, geometry: Mesh | PointCloud, rng: np.random.Generator) -> PointCloud:
        if isinstance(geometry, Mesh):
            if not 0 < abs(geometry.area_vectors()).sum() < np.inf:
                raise ReconError(
                    f"Cannot sample {self.path}: its area is zero or not finite. Repair the mesh."
                )
            return geometry.sample(self.num_points or _DEFAULT_MESH_SAMPLES, rng)
        if self.num_points is None or self.num_points >= len(geometry):
            return geometry
        return geometry[np.sort(rng.choice(len(geometry), self.num_points, replace=False))]


def _add_noise(cloud: PointCloud, share_of_longest_side: float, rng: np.random.Generator) -> PointCloud:
    finite = cloud.points[np.isfinite(cloud.points).all(axis=1)]
    longest_side = max(float(np.ptp(coordinate)) for coordinate in finite.T) if len(finite) else 0.0
    points = rng.normal(0, share_of_longest_side * longest_side, cloud.points.shape)
    points += cloud.points
    return PointCloud(points, cloud.normals, cloud.colors)
