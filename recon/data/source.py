"""The `data` group of the config: where the input is, and how to prepare it."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from recon.data.geometry_files import read_geometry
from recon.data.photos.layouts import KNOWN_LAYOUTS, find_camera_file
from recon.data.photos.scene import read_photo_scene
from recon.data.range_scans import read_range_scans
from recon.errors import ReconError
from recon.geometry import Mesh, PhotoScene, PointCloud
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
    bounds: Annotated[tuple[float, ...], Field(min_length=6, max_length=6)] | None = None
    hold_out_every: Annotated[int, Field(ge=2)] | None = None
    skip_missing: bool = False

    @field_validator("bounds")
    @classmethod
    def _check_bounds(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bounds and not np.less(bounds[:3], bounds[3:]).all():
            raise ValueError("give the lower corner and then the upper one, as [x0,y0,z0,x1,y1,z1]")
        return bounds

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if self.path is None and self.root and self.scene:
            raise ValueError(
                f"Found no scene {self.scene} in {self.root}. Check data.root and data.scene, and that "
                "data= names the dataset. Quote a name that reads as a number twice: "
                """'data.scene="2024_01"'."""
            )
        if self.path is None:
            raise ValueError("There is no input. Give data.path=PATH, or data=DATASET data.root=ROOT data.scene=SCENE.")
        if not self.path.exists():
            raise ValueError(f"data.path: {self.path} does not exist. Check the path.")
        return self

    def load(self, seed: int) -> PointCloud | PhotoScene:
        """Read and check the input, in the dataset's frame and units. `seed` fixes sampling and noise."""
        assert self.path is not None
        if camera_file := find_camera_file(self.path):
            if self.num_points or self.noise:
                raise ReconError(f"data.num_points and data.noise apply to points, but {self.path} holds photos.")
            return read_photo_scene(
                camera_file,
                masks=self.masks,
                bounds=self.bounds,
                hold_out_every=self.hold_out_every,
                skip_missing=self.skip_missing,
            )
        if self.bounds or self.hold_out_every:
            raise ReconError(f"data.bounds and data.hold_out_every apply to photos, but {self.path} holds none.")
        path = _find_point_file(self.path) if self.path.is_dir() else self.path
        geometry = read_range_scans(path) if path.suffix.lower() == ".conf" else read_geometry(path)
        # A stream of its own: a score that sampled the same points again would hide the sampling floor.
        rng = np.random.default_rng([seed, *b"input"])
        cloud = self._sample(geometry, rng)
        return _add_noise(cloud, self.noise, rng) if self.noise else cloud

    def _sample(self, geometry: Mesh | PointCloud, rng: np.random.Generator) -> PointCloud:
        if isinstance(geometry, Mesh):
            if not 0 < abs(geometry.area_vectors()).sum() < np.inf:
                raise ReconError(f"Cannot sample {self.path}: its area is zero or not finite. Repair the mesh.")
            return geometry.sample(self.num_points or _DEFAULT_MESH_SAMPLES, rng)
        if self.num_points is None or self.num_points >= len(geometry):
            return geometry
        return geometry[np.sort(rng.choice(len(geometry), self.num_points, replace=False))]


def _find_point_file(folder: Path) -> Path:
    files = [file for pattern in ("pointcloud.npz", "*.conf", "data/*.conf") for file in folder.glob(pattern)]
    if len(files) != 1:
        raise ReconError(
            f"The layout of {folder} is unknown. Set data.path to one cloud or mesh, or to one scene's "
            f"folder of photos with cameras: {KNOWN_LAYOUTS}."
        )
    return files[0]


def _add_noise(cloud: PointCloud, share_of_longest_side: float, rng: np.random.Generator) -> PointCloud:
    finite = cloud.points[np.isfinite(cloud.points).all(axis=1)]
    longest_side = max(float(np.ptp(coordinate)) for coordinate in finite.T) if len(finite) else 0.0
    points = rng.normal(0, share_of_longest_side * longest_side, cloud.points.shape)
    points += cloud.points
    return PointCloud(points, cloud.normals, cloud.colors)
