"""Whole-process seconds through each interface, start-up included, on a small and a large generated cloud.

python -m experiments.benchmark_interfaces
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.measuring import noisy_samples, timed
from recon.data.shapes import ribbed_knot
from recon.geometry.writing import write_geometry

TRAIN = str(Path(__file__).resolve().parents[1] / "train.py")
FROM_PYTHON = """import sys, pathlib, recon
from recon.data.geometry_files import read_geometry
cloud = read_geometry(pathlib.Path(sys.argv[1]))
recon.reconstruct(cloud.points, cloud.normals, int(sys.argv[2])).save("mesh.ply")
"""


def best_seconds(*arguments: str, status: int = 0) -> float:
    """The best of three, each in an empty folder so that no stage is skipped."""

    def once() -> None:
        with tempfile.TemporaryDirectory() as folder:
            result = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=False)
            assert result.returncode == status, result.stderr.decode()

    return min(timed(once)[1] for _ in range(3))


def main() -> None:
    print(f"--help: {best_seconds(TRAIN, '--help'):.1f} s")
    print(f"A config error: {best_seconds(TRAIN, 'meshing.resolution=100000', status=1):.1f} s\n")
    print("| Input | Python | train.py | A sweep of four, for each job |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count, resolution in ((100_000, 256), (1_000_000, 512), (10_000_000, 1024)):
            cloud, path = noisy_samples(ribbed_knot(), count, 0), Path(folder, "cloud.ply")
            write_geometry(path, cloud.points, normals=cloud.normals)
            settings = (f"data.path={path}", f"meshing.resolution={resolution}")
            python = best_seconds("-c", FROM_PYTHON, str(path), str(resolution))
            command, sweep = best_seconds(TRAIN, *settings), best_seconds(TRAIN, "-m", "seed=0,1,2,3", *settings) / 4
            print(f"| {count:,} points, {resolution} | {python:.1f} | {command:.1f} | {sweep:.1f} |", flush=True)


if __name__ == "__main__":
    main()
