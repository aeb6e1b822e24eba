"""From a PLY file to a PLY file, start-up included: train.py beside a script that runs Open3D's Poisson.

    python -m experiments.benchmark_whole_process [MESH] [--repeats 3]

Needs the extra `benchmark`, and Debian's libusb-1.0-0. The cloud is sampled with true normals from MESH, or from a
generated knot. Each time is the best of the repeats.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from experiments.measuring import TRAIN, noisy_samples, python_cost, unit_mesh
from recon.data.shapes import ribbed_knot
from recon.geometry.writing import write_geometry

CASES = ((100_000, 8, 1.5), (1_000_000, 9, 0.5))  # Points, depth, and the most that our share of the time may be.
POISSON = """import sys, open3d
cloud = open3d.io.read_point_cloud(sys.argv[1])
mesh, _ = open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, int(sys.argv[2]))
open3d.io.write_triangle_mesh("mesh.ply", mesh)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mesh", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    mesh, ok = unit_mesh(arguments.mesh)[0] if arguments.mesh else ribbed_knot(), True
    print("| Input | Seconds | Open3D's | Ratio | Target | CPU seconds | Open3D's |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count, depth, target in CASES:
            cloud, path = noisy_samples(mesh, count, 0), Path(folder, "cloud.ply")
            write_geometry(path, cloud.points, normals=cloud.normals)
            commands = (
                (TRAIN, f"data.path={path}", f"meshing.resolution={2**depth}"),
                ("-c", POISSON, str(path), str(depth)),
            )
            runs = [[python_cost(*command) for command in commands] for _ in range(arguments.repeats)]  # By turns.
            (wall, cpu, _), (their_wall, their_cpu, _) = (min(times) for times in zip(*runs, strict=True))
            ratio = wall / their_wall
            ok &= ratio <= target
            times = f"{wall:.1f} | {their_wall:.1f} | {ratio:.2f} | {target} | {cpu:.1f} | {their_cpu:.1f}"
            print(f"| {count:,} points, {2**depth} | {times} |", flush=True)
    sys.exit(0 if ok else "Some targets were missed.")


if __name__ == "__main__":
    main()
