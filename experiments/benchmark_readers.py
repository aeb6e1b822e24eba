"""Time and peak memory of reading large inputs, each in a fresh process with its imports included.

python experiments/benchmark_readers.py [MORE_PATHS]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np
import pye57
import pypcd4
import trimesh
from PIL import Image

from recon.data.photos.generated import orbit_cameras
from recon.geometry import Mesh
from recon.geometry.writing import write_geometry

# Photos are then all read once at full size, through the cache that training uses.
_READ = """
import sys, time
from pathlib import Path
from recon.data.geometry_files import READERS, read_geometry
path = Path(sys.argv[1])
if path.suffix in READERS:
    read_geometry(path)
else:
    from recon.data.source import DataSource
    from recon.data.photos.pyramid import PhotoPyramids
    scene, pyramids = DataSource(path=path).load(0), PhotoPyramids(2 * 10**9)
    for view in getattr(scene, "views", []):
        pyramids.get(view, 0)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], time.process_time())
"""


def generate_inputs(folder: Path) -> Iterator[tuple[str, Path]]:
    rng = np.random.default_rng(0)
    for millions in (1, 14):
        normals = rng.standard_normal((millions * 10**6, 3), np.float32)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        write_geometry(folder / "cloud.ply", normals, normals=normals)
        yield f"Binary PLY, {millions}M points with normals", folder / "cloud.ply"

    np.savetxt(folder / "cloud.xyz", np.tile(normals[: 10**5], 2), "%.6f")
    rows = (folder / "cloud.xyz").read_bytes()
    for millions in (1, 10):
        (folder / "cloud.xyz").write_bytes(rows * 10 * millions)
        yield f"XYZ, {millions}M points with normals", folder / "cloud.xyz"
    fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
    header = f"ply\nformat ascii 1.0\nelement vertex {10**6}\n{fields}end_header\n"
    (folder / "cloud.ply").write_bytes(header.encode() + rows * 10)
    yield "ASCII PLY, 1M points with normals", folder / "cloud.ply"

    for millions in (1, 10):
        for name, path in write_scans(folder, 100 * normals[: millions * 10**6]):
            yield f"{name}, {millions}M points", path

    mesh = Mesh(rng.random((10**6, 3)), rng.integers(10**6, size=(2 * 10**6, 3)))
    for name, suffix in {"Binary PLY": "ply", "OBJ": "obj", "OFF": "off"}.items():
        trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(folder / f"mesh.{suffix}")
        yield f"{name}, 2M triangles", folder / f"mesh.{suffix}"

    for num_views in (100, 1000):
        write_ball_photos(folder / str(num_views), num_views, rng)
        yield f"{num_views} JPEG photos of 1600 x 1200 with masks", folder / str(num_views)


def write_scans(folder: Path, points: np.ndarray) -> Iterator[tuple[str, Path]]:
    las = laspy.create()
    las.x, las.y, las.z = points.T
    for name in ("LAS", "LAZ"):
        las.write(folder / f"scan.{name.lower()}")
        yield name, folder / f"scan.{name.lower()}"
    with pye57.E57(str(folder / "scan.e57"), "w") as file:
        file.write_scan_raw({f"cartesian{axis}": values for axis, values in zip("XYZ", points.T, strict=True)})
    yield "E57", folder / "scan.e57"
    pypcd4.PointCloud.from_xyz_points(points).save(folder / "scan.pcd", pypcd4.Encoding.BINARY)
    yield "Binary PCD", folder / "scan.pcd"


def write_ball_photos(folder: Path, num_views: int, rng: np.random.Generator) -> None:
    """A ball looks the same from all round, so one photo and one mask serve every view."""
    cameras = orbit_cameras(np.zeros(3), 1, num_views, (1600, 1200))
    mask = np.linalg.norm(cameras[0].unproject(cameras[0].pixel_centers())[..., :2], axis=-1) < 0.3
    photo = Image.fromarray(rng.integers(256, size=(300, 400, 3), dtype=np.uint8)).resize(cameras[0].size)
    for name, suffix, image in [("image", "jpg", photo), ("mask", "png", Image.fromarray(mask * np.uint8(255)))]:
        (folder / name).mkdir(parents=True)
        image.save(folder / name / f"0.{suffix}", quality=93)
        for index in range(1, num_views):
            (folder / name / f"{index}.{suffix}").hardlink_to(folder / name / f"0.{suffix}")
    projections = {f"world_mat_{i}": camera.intrinsics @ camera.world_to_camera[:3] for i, camera in enumerate(cameras)}
    np.savez(folder / "cameras.npz", **projections)  # type: ignore[arg-type]


def report(label: str, path: Path, repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = subprocess.run([sys.executable, "-c", _READ, path], capture_output=True, check=True).stdout
        seconds.append(time.perf_counter() - start)
    peak_kb, cpu_seconds = output.split()
    print(f"| {label} | {min(seconds):.2f} | {float(cpu_seconds):.2f} | {int(peak_kb) / 1000:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="Inputs of your own, to time as well.")
    parser.add_argument("--repeats", type=int, default=2, help="The fastest is reported.")
    arguments = parser.parse_args()
    print("| Input | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for label, path in generate_inputs(Path(folder)):
            report(label, path, arguments.repeats)
    for path in arguments.paths:
        report(path.name, path, arguments.repeats)


if __name__ == "__main__":
    main()
