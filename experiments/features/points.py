"""Reading and writing points and meshes, and from a cloud to a mesh. Every input is sampled from a generated knot."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from experiments.features import Commands, Feature, made_once
from experiments.features.knots import knot_cloud
from experiments.measuring import TRAIN, noisy_samples
from recon.data.shapes import ribbed_knot
from recon.geometry import Mesh
from recon.geometry.writing import write_geometry

_READ = """import sys, pathlib, recon; from recon.data.geometry_files import read_geometry
data = read_geometry(pathlib.Path(sys.argv[1]))
"""
_READ_SCANS = "import sys; from recon.data.source import DataSource; DataSource(path=sys.argv[1]).load(0)"
_RECONSTRUCT = _READ + "recon.reconstruct(data.points, data.normals, *map(int, sys.argv[2:])).save('mesh.ply')"
_QUERY = f"""{_READ}from recon.uncertainty import Posterior
Posterior(data.points[:100_000], data.normals[:100_000])(data.points + 0.001)"""

Writer = Callable[[Path, int], object]


def _table(count: int) -> np.ndarray:
    """[count, 6] points and normals. They repeat, as no reader minds that."""
    cloud = noisy_samples(ribbed_knot(), 1000, 0)
    return np.tile(np.hstack([cloud.points, np.asarray(cloud.normals)]).astype(np.float32), (count // 1000, 1))


def _mesh(num_faces: int) -> Mesh:
    knot = ribbed_knot(num_faces // 200, 100)
    return Mesh(knot.vertices, knot.faces)


def _rows(table: np.ndarray, row: str) -> str:
    return "".join(row.format(*values) + "\n" for values in table.tolist())


def _text(header: str, row: str, path: Path, count: int) -> None:
    path.write_text(header.format(count) + _rows(_table(1000), row) * (count // 1000))


_XYZ, _NORMAL, _COLOR = "{:.6f} {:.6f} {:.6f}", " {:.6f} {:.6f} {:.6f}", " 0.5 200 180 90"
_PLY = "ply\nformat ascii 1.0\nelement vertex {}\n" + "".join(f"property float {name}\n" for name in "xyz")
_PLY_NORMALS = "".join(f"property float n{name}\n" for name in "xyz")
_PTX = "{}\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"


def _bare_cloud(outlier_share: float, path: Path, count: int) -> None:
    outliers = np.random.default_rng(1).uniform(-0.55, 0.55, (round(outlier_share * count), 3))
    write_geometry(path, np.vstack([noisy_samples(ribbed_knot(), count, 0).points, outliers]))


def _las(path: Path, count: int) -> None:
    import laspy

    las = laspy.create()
    las.x, las.y, las.z = 100 * _table(count).T[:3]
    las.write(path)


def _e57(path: Path, count: int) -> None:
    import pye57

    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw({f"cartesian{axis}": column for axis, column in zip("XYZ", _table(count).T, strict=False)})


def _pcd(path: Path, count: int) -> None:
    import pypcd4

    pypcd4.PointCloud.from_xyz_points(_table(count)[:, :3]).save(path, pypcd4.Encoding.BINARY)


def _arrays(path: Path, count: int) -> None:
    {".npy": np.save, ".npz": np.savez}[path.suffix](path, _table(count))  # type: ignore[operator]


def _saved_mesh(path: Path, num_faces: int) -> None:
    _mesh(num_faces).save(path)


def _mesh_arrays(path: Path, num_faces: int) -> None:
    mesh = _mesh(num_faces)
    np.savez(path, vertices=mesh.vertices, faces=mesh.faces)


def _off(path: Path, num_faces: int) -> None:
    mesh = _mesh(num_faces)
    rows = _rows(mesh.vertices, _XYZ) + _rows(mesh.faces, "3 {} {} {}")
    path.write_text(f"OFF\n{len(mesh.vertices)} {num_faces} 0\n{rows}")


def _range_scans(path: Path, count: int) -> None:
    """Ten scans of text, each with a grid of five times as many cells as points, like Stanford's bunny."""
    size, scan = count // 10, path.with_name(f"points-{count}-scan.ply")
    header = f"{_PLY.format(size)}element range_grid {5 * size}\nproperty list uchar int vertex_indices\nend_header\n"
    scan.write_text(header + _rows(noisy_samples(ribbed_knot(), size, 0).points, _XYZ) + "1 0\n0\n0\n0\n0\n" * size)
    path.write_text(f"bmesh {scan.name} 0 0 0 0 0 0 1\n" * 10)


def _script(code: str, name: str, write: Writer, inputs: Path, count: int) -> Commands:
    path = made_once(inputs / f"points-{count}-{name}", lambda path: write(path, count))
    return {"python": ["-c", code, str(path)]}


def _on_file(title: str, name: str, write: Writer, usual: int, unit: str = "points", code: str = _READ) -> Feature:
    """Some code, which by default only reads, on a file that `write` makes."""
    return Feature(title, unit, 10_000, usual, partial(_script, code, name, write))


def _on_cloud(code: str, inputs: Path, count: int) -> Commands:
    return {"python": ["-c", code, str(knot_cloud(inputs, count))]}


def _cloud_to_mesh(inputs: Path, count: int) -> Commands:
    path = str(knot_cloud(inputs, count))
    return {
        "command": [TRAIN, f"data.path={path}"],
        "python": ["-c", _RECONSTRUCT, path],
        "sweep": [TRAIN, "-m", f"data.path={path}", "seed=0,1"],
    }


def _finer_mesh(inputs: Path, num_vertices: int) -> Commands:
    resolution = round(math.sqrt(num_vertices / 2.7))  # As it is on the knot.
    return {"python": ["-c", _RECONSTRUCT, str(knot_cloud(inputs, 100_000)), str(resolution)]}


def _learn(inputs: Path, count: int) -> Commands:
    path = str(knot_cloud(inputs, count))
    return {"command": [TRAIN, f"data.path={path}", "data.noise=0.002", "model.learn=true", "trainer.max_steps=50"]}


_BINARY, _TEXT = 1_000_000, 200_000
FEATURES = (
    Feature("Read binary PLY", "points", 10_000, _BINARY, partial(_on_cloud, _READ)),
    _on_file("Read LAS", "cloud.las", _las, _BINARY),
    _on_file("Read LAZ", "cloud.laz", _las, _BINARY),
    _on_file("Read E57", "cloud.e57", _e57, _BINARY),
    _on_file("Read binary PCD", "cloud.pcd", _pcd, _BINARY),
    _on_file("Read NPY", "cloud.npy", _arrays, _BINARY),
    _on_file("Read NPZ", "cloud.npz", _arrays, _BINARY),
    _on_file("Read text PLY", "text.ply", partial(_text, f"{_PLY}{_PLY_NORMALS}end_header\n", _XYZ + _NORMAL), _TEXT),
    _on_file("Read XYZ", "cloud.xyz", partial(_text, "", _XYZ + _NORMAL), _TEXT),
    _on_file("Read CSV", "cloud.csv", partial(_text, "x,y,z,nx,ny,nz\n", (_XYZ + _NORMAL).replace(" ", ",")), _TEXT),
    _on_file("Read PTS", "cloud.pts", partial(_text, "{}\n", _XYZ + _COLOR), _TEXT),
    _on_file("Read PTX", "cloud.ptx", partial(_text, _PTX, _XYZ + _COLOR), _TEXT),
    _on_file("Read range scans, with normals", "scans.conf", _range_scans, _TEXT, code=_READ_SCANS),
    _on_file("Read a PLY mesh", "mesh.ply", _saved_mesh, _BINARY, "faces"),
    _on_file("Read an OBJ mesh", "mesh.obj", _saved_mesh, _TEXT, "faces"),
    _on_file("Read an OFF mesh", "mesh.off", _off, _TEXT, "faces"),
    _on_file("Write a PLY mesh", "mesh.npz", _mesh_arrays, _BINARY, "faces", _READ + "data.save('mesh.ply')"),
    _on_file("Write an OBJ mesh", "mesh.npz", _mesh_arrays, _TEXT, "faces", _READ + "data.save('mesh.obj')"),
    Feature("Cloud to mesh (the sweep has two jobs)", "points", 10_000, 300_000, _cloud_to_mesh),
    _on_file("Cloud without normals to mesh", "bare.ply", partial(_bare_cloud, 0), 200_000, code=_RECONSTRUCT),
    _on_file("The same with 1 % outliers", "outliers.ply", partial(_bare_cloud, 0.01), 200_000, code=_RECONSTRUCT),
    Feature("Cloud of 100K points to a finer mesh", "vertices", 10_000, 500_000, _finer_mesh),
    Feature("Deviations at any point", "queries", 10_000, _BINARY, partial(_on_cloud, _QUERY)),
    Feature("Learn for 50 steps on a noisy cloud, and mesh", "points", 10_000, 100_000, _learn),
)
