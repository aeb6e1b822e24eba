"""The inputs that several features share: a generated knot, as a cloud, a mesh or posed photos."""

import math
from pathlib import Path

import numpy as np

from experiments.features import made_once
from experiments.measuring import noisy_samples
from recon.data.shapes import ribbed_knot
from recon.geometry import Mesh
from recon.geometry.writing import write_geometry


def knot_cloud(inputs: Path, num_points: int) -> Path:
    def write(path: Path) -> None:
        samples = noisy_samples(ribbed_knot(), num_points, 0)
        write_geometry(path, samples.points, normals=samples.normals)

    return made_once(inputs / f"knot-{num_points}-points.ply", write)


def knot_mesh(inputs: Path, num_faces: int) -> Path:
    """It is as rough as a reconstruction, at a twentieth of an edge."""

    def write(path: Path) -> None:
        round_steps = round(math.sqrt(num_faces / 30))
        knot = ribbed_knot(15 * round_steps, round_steps)
        roughness = np.random.default_rng(0).normal(0, 0.024 / round_steps, knot.vertices.shape)
        Mesh(knot.vertices + roughness, knot.faces, knot.colors).save(path)

    return made_once(inputs / f"knot-{num_faces}-faces.ply", write)


def knot_photos(inputs: Path, num_photos: int, width: int = 640) -> Path:
    def write(folder: Path) -> None:
        from recon.data.photos.generated import write_photo_scene  # Torch would raise the least peak of each command.

        write_photo_scene(folder, ribbed_knot(), num_photos, (width, width * 3 // 4), supersampling=1)

    return made_once(inputs / f"knot-{num_photos}-photos-{width}", write)
