"""A triangle mesh."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.geometry.point_cloud import PointCloud
from recon.geometry.writing import write_geometry


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, counter-clockwise seen from outside.

    Attributes:
        vertices: [V, 3] float64.
        faces: [F, 3] integer rows of `vertices`.
        colors: [V, 3] uint8 RGB.
        deviations: [V] float32, how far the true surface is expected to lie from each vertex: one standard
            deviation, in the unit of `vertices`.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | None = None
    deviations: np.ndarray | None = None

    def area_vectors(self) -> np.ndarray:
        """[F, 3] outward face normals, each as long as its face's area."""
        a, b, c = (self.vertices[corner] for corner in self.faces.T)
        return np.cross(b - a, c - a) / 2

    def sample(self, num_points: int, rng: np.random.Generator) -> PointCloud:
        """Points uniform over the area, with their faces' unit normals and interpolated colours."""
        area_vectors = self.area_vectors()
        areas = np.linalg.norm(area_vectors, axis=1)
        face = rng.choice(len(areas), num_points, p=areas / areas.sum())
        root, along = np.sqrt(rng.random((num_points, 1))), rng.random((num_points, 1))

        def interpolate(values: np.ndarray) -> np.ndarray:
            a, b, c = (values[corner[face]] for corner in self.faces.T)
            return (1 - root) * a + root * (1 - along) * b + root * along * c

        colors = None if self.colors is None else interpolate(self.colors).round().astype(np.uint8)
        return PointCloud(interpolate(self.vertices), area_vectors[face] / areas[face, None], colors)

    def save(self, path: str | Path) -> None:
        """Write a .ply or .obj file, whole or not at all, with the precision that its detail needs."""
        write_geometry(Path(path), self.vertices, faces=self.faces, colors=self.colors, deviations=self.deviations)
