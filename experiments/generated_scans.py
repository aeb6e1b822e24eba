"""Hills and a faulty mesh of them, at any size, in the layouts of the scoring benchmarks."""

from pathlib import Path

import numpy as np
from scipy.io import savemat

from recon.files import write_json
from recon.geometry import Mesh
from recon.geometry.writing import write_geometry

_SPACING = 0.2  # Of the reference, in millimetres.


def _hills(side: float, resolution: int) -> np.ndarray:
    """[resolution^2, 3] points in millimetres, over a square about the origin."""
    x, y = np.meshgrid(*[np.linspace(-side / 2, side / 2, resolution)] * 2)
    z = 600 + 30 * np.sin(x / 40) * np.cos(y / 55) + 3 * np.sin(x / 6 + y / 9)
    return np.stack([x, y, z], axis=-1).reshape(-1, 3)


def _scan_and_mesh(num_points: int) -> tuple[np.ndarray, Mesh]:
    """[N, 3] reference points, and a wider mesh with two faces for three of them."""
    rng, side = np.random.default_rng(0), _SPACING * num_points**0.5
    reference = _hills(side, round(num_points**0.5))
    reference += rng.normal(0, 0.02, reference.shape)
    resolution = round((num_points / 3) ** 0.5) + 1
    vertices = _hills(1.15 * side, resolution)
    vertices[:, 2] += 0.6 * np.sin(vertices[:, 0] / 3) + rng.normal(0, 0.05, len(vertices))
    # A dome where the scan is flat: outliers in both directions, some beyond DTU's limit of 20 mm.
    vertices[:, 2] += min(60, side / 6) * np.exp(-((np.linalg.norm(vertices[:, :2], axis=1) / (0.12 * side)) ** 4))
    corner = np.arange(resolution**2).reshape(resolution, -1)[:-1, :-1].reshape(-1, 1)
    faces = corner + np.array([0, 1, resolution, resolution + 1, resolution, 1])
    return reference, Mesh(vertices, faces.reshape(-1, 3))


def write_dtu_scan(root: Path, num_points: int) -> None:
    """The scene scan1, and mesh.ply."""
    reference, mesh = _scan_and_mesh(num_points)
    write_geometry(root / "Points/stl/stl001_total.ply", reference)
    mesh.save(root / "mesh.ply")
    box = np.array([reference.min(axis=0) - 10, reference.max(axis=0) + 70]).round()
    grid = np.ones(np.ceil(np.ptp(box, axis=0) / 2).astype(int), bool)
    (root / "ObsMask").mkdir(exist_ok=True)
    savemat(root / "ObsMask/ObsMask1_10.mat", {"ObsMask": grid, "BB": box, "Res": 2.0})
    savemat(root / "ObsMask/Plane1.mat", {"P": np.array([[0], [0], [1], [-572.0]])})


def write_tnt_scene(root: Path, num_points: int) -> None:
    """The scene Hills, scaled so that points are 2 mm apart, and mesh.ply, which ICP has to move by 1 cm."""
    reference, mesh = _scan_and_mesh(num_points)
    write_geometry(root / "Hills/Hills.ply", reference / 100)
    Mesh(mesh.vertices / 100 + 0.006, mesh.faces).save(root / "mesh.ply")
    reach = reference[:, 0].max() / 100
    square = [[x * reach, y * reach, 0] for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    write_json(
        root / "Hills/Hills.json", {"orthogonal_axis": "Z", "axis_min": 0, "axis_max": 9, "bounding_polygon": square}
    )
    np.savetxt(root / "Hills/Hills_trans.txt", np.eye(4))
