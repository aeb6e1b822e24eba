"""`recon.reconstruct` beside Open3D's screened Poisson: default settings, the same cores, grid 2^depth, warm.

    python -m experiments.benchmark_poisson MESH... [--cases clean noisy sparse 1M 14M]

Needs the extra `benchmark`, and Debian's libusb-1.0-0. Each mesh is scaled to a longest side of 1 and sampled with its
true normals. The 14M case takes the first mesh alone.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import recon
from experiments.measuring import in_own_process, machine, noisy_samples, surface_error, timed, unit_mesh
from recon.files import write_json
from recon.geometry import Mesh, PointCloud
from recon.hardware import choose_device, peak_memory_gb


@dataclass(frozen=True)
class Case:
    """An input, and the targets: our total time and our error on each mesh, as shares of Poisson's."""

    count: int
    noise: float
    depth: int
    time_share: float = 1 / 3
    error_share: float = 1.0


CASES = {
    "clean": Case(100_000, 0, 8),
    "noisy": Case(100_000, 0.002, 8),
    "sparse": Case(1000, 0, 7, time_share=1.0, error_share=0.75),
    "1M": Case(1_000_000, 0, 9),
    "14M": Case(14_000_000, 0, 10),
}
MEMORY_TARGET_GB = 4.0


def ours(cloud: PointCloud, depth: int) -> tuple[Mesh, float]:
    return timed(lambda: recon.reconstruct(cloud.points, cloud.normals, 2**depth, device="cpu"))


def poisson(cloud: PointCloud, depth: int) -> tuple[Mesh, float]:
    import open3d

    converted = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud.points))
    converted.normals = open3d.utility.Vector3dVector(np.asarray(cloud.normals))
    (mesh, _), seconds = timed(lambda: open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(converted, depth))
    return Mesh(np.array(mesh.vertices), np.array(mesh.triangles)), seconds


def measure(method: Any, paths: list[Path], case: Case, seed: int) -> list[dict[str, float]]:
    results: list[dict[str, float]] = []
    for path in paths:
        truth = unit_mesh(path)[0]
        if not results:
            method(noisy_samples(truth, min(case.count, 100_000), case.noise, seed + 1), 7)
        mesh, seconds = method(noisy_samples(truth, case.count, case.noise, seed), case.depth)
        peak = peak_memory_gb(choose_device("cpu"))["host"]
        results.append({"seconds": seconds, "peak_gb": peak, "error_x1000": surface_error(mesh, truth)})
    return results


def compare(name: str, paths: list[Path], seed: int) -> dict[str, Any]:
    case = CASES[name]
    paths = paths[:1] if name == "14M" else paths
    mine, theirs = (in_own_process(measure, method, paths, case, seed) for method in (ours, poisson))
    print(f"\n| {name} | Error | Poisson's | Ratio | Seconds | Poisson's |\n|---|---|---|---|---|---|")
    ratios = [a["error_x1000"] / b["error_x1000"] for a, b in zip(mine, theirs, strict=True)]
    for path, a, b, ratio in zip(paths, mine, theirs, ratios, strict=True):
        errors = f"{a['error_x1000']:.3g} | {b['error_x1000']:.3g} | {ratio:.2f}"
        print(f"| {path.stem} | {errors} | {a['seconds']:.2f} | {b['seconds']:.2f} |")
    seconds, their_seconds = (sum(result["seconds"] for result in results) for results in (mine, theirs))
    peak = mine[-1]["peak_gb"]
    ok = seconds <= case.time_share * their_seconds and max(ratios) <= case.error_share and peak <= MEMORY_TARGET_GB
    print(
        f"\n{seconds:.2f} s against {their_seconds:.2f} s ({their_seconds / seconds:.1f} times as fast); error ratios "
        f"{min(ratios):.2f} to {max(ratios):.2f}; process peak {peak:.2f} GB against {theirs[-1]['peak_gb']:.2f} GB: "
        f"targets {'met' if ok else 'MISSED'}",
        flush=True,
    )
    return {"ok": ok, "meshes": [path.stem for path in paths], "ours": mine, "poisson": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("meshes", nargs="+", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("outputs/poisson.json"))
    arguments = parser.parse_args()
    results = {name: compare(name, arguments.meshes, arguments.seed) for name in arguments.cases}
    write_json(arguments.output, {**machine(), "seed": arguments.seed, "cases": results})
    sys.exit(0 if all(result["ok"] for result in results.values()) else "Some targets were missed.")


if __name__ == "__main__":
    main()
