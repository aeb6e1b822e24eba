"""`recon.reconstruct` on clouds without usable normals, beside Open3D. Default settings, the same cores, warm.

    python -m experiments.benchmark_raw_scans POINTS [--cases bare outliers scans signs scenes] [--reuse]

POINTS holds meshes/*.ply, abc/ID_{mesh,scan}.*, srb/, shapenet/CLASS/MODEL/ and scenes/. Needs the extra `benchmark`,
and Debian's libusb-1.0-0. `--reuse` takes Open3D's results from the last run's output.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import recon
from experiments.benchmark_poisson import poisson
from experiments.measuring import fit_to_points, machine, noisy_samples, surface_error, timed, unit_mesh
from recon.data.shapes import ribbed_knot
from recon.data.source import DataSource
from recon.evaluation.points import score_points
from recon.files import write_json
from recon.geometry import Mesh, PointCloud

Rows = dict[str, dict[str, float]]
_DEPTHS = range(5, 10)
_NUM_SAMPLES = 100_000


def load(path: Path) -> PointCloud:
    cloud = DataSource(path=path).load(seed=0)
    assert isinstance(cloud, PointCloud)
    return cloud


def ours(cloud: PointCloud, resolution: int | None = None) -> Mesh:
    return recon.reconstruct(cloud.points, cloud.normals, resolution, sensors=cloud.sensors, device="cpu")


def clocked(work: Callable[[], Any]) -> tuple[Any, np.ndarray]:
    """The result, and the [2] wall and CPU seconds."""
    start = time.process_time()
    result, seconds = timed(work)
    return result, np.array([seconds, time.process_time() - start])


def scored(mesh: Mesh, truth: Mesh, seconds: np.ndarray) -> dict[str, float]:
    return {"error": surface_error(mesh, truth, _NUM_SAMPLES), "seconds": seconds[0], "cpu_seconds": seconds[1]}


def open3d_pipeline(points: np.ndarray, truth: Mesh) -> dict[str, float]:
    """Estimate, orient and run Poisson, at the depth that the truth shows to be best. Only that depth is timed."""
    import open3d

    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    seconds = (
        clocked(cloud.estimate_normals)[1] + clocked(partial(cloud.orient_normals_consistent_tangent_plane, 15))[1]
    )
    oriented, results = PointCloud(points, np.asarray(cloud.normals)), []
    for depth in _DEPTHS:
        (mesh, _), more = clocked(partial(poisson, oriented, depth))
        results.append(scored(mesh, truth, seconds + more))
        if len(results) > 2 and results[-1]["error"] > 0.97 * results[-2]["error"]:
            break
    return min(results, key=lambda result: result["error"])


def sampled_meshes(root: Path, peer: Rows, outlier_share: float, target: float) -> tuple[Rows, bool]:
    """100K samples without normals at 256, beside Poisson with true normals and without outliers."""
    rows, rng = {}, np.random.default_rng(0)
    for path in sorted(root.glob("meshes/*.ply")) + sorted(root.glob("abc/*_mesh.ply")):
        truth = unit_mesh(path)[0]
        cloud = noisy_samples(truth, 100_000, 0)
        if path.stem not in peer:
            peer[path.stem] = {"error": surface_error(poisson(cloud, 8)[0], truth, _NUM_SAMPLES)}
        outliers = rng.uniform(cloud.points.min(0), cloud.points.max(0), (round(outlier_share * len(cloud)), 3))
        mesh, seconds = clocked(partial(ours, PointCloud(np.vstack([cloud.points, outliers])), 256))
        row, theirs = scored(mesh, truth, seconds), peer[path.stem]["error"]
        rows[path.stem] = row | {"poisson_error": theirs, "ratio": row["error"] / theirs}
    return rows, all(row["ratio"] <= target for row in rows.values())


def scans_with_truth(root: Path) -> Iterator[tuple[str, np.ndarray, Path]]:
    for path in sorted(root.glob("abc/*_scan.*")):
        yield path.stem, load(path).points, path.with_name(path.stem.replace("scan", "mesh.ply"))
    for path in sorted(root.glob("srb/reference/*.ply")):
        yield f"sparse {path.stem}", load(root / "srb/sparse" / path.name).points, path
    # This scan comes rescaled. The map back is a fit to its reference.
    points = 37.5966 * load(root / "srb/lord_quas.xyz").points + [0.071, 0.063, 0.137]
    yield "lord_quas", points, root / "srb/reference/lordquas.ply"


def scans(root: Path, peer: Rows) -> tuple[Rows, bool]:
    """Simulated scans, stripped of any normals."""
    rows = {}
    for name, points, path in scans_with_truth(root):
        truth, frame = unit_mesh(path)
        if name not in peer:
            peer[name] = open3d_pipeline(frame(points), truth)
        mesh, seconds = clocked(partial(ours, PointCloud(frame(points))))
        rows[name] = scored(mesh, truth, seconds) | {f"open3d_{key}": value for key, value in peer[name].items()}
    mean = rows["mean"] = {key: float(np.mean([row[key] for row in rows.values()])) for key in rows[name]}
    return rows, mean["error"] <= 0.8 * mean["open3d_error"] and mean["seconds"] <= 0.5 * mean["open3d_seconds"]


def signs(root: Path, _: Rows) -> tuple[Rows, bool]:
    """ShapeNet clouds as they are, most with random signs, scored against themselves."""
    rows = {}
    for path in sorted(root.glob("shapenet/*/*/pointcloud.npz")):
        mesh, seconds = clocked(partial(ours, cloud := load(path)))
        scores = score_points(mesh, cloud, size=1, threshold=0.01, num_samples=_NUM_SAMPLES, seed=0).scores
        rows[path.parent.name[:8]] = {"fscore": scores["fscore"], "cpu_seconds": seconds[1]}
    return rows, all(row["fscore"] >= 0.98 for row in rows.values())


def scenes(root: Path, _: Rows) -> tuple[Rows, bool]:
    """Real, open captures; see `fit_to_points`."""
    rows = {}
    for path in sorted(root.glob("scenes/*")):
        mesh, seconds = clocked(partial(ours, cloud := load(path)))
        unsupported, covered = fit_to_points(mesh, cloud.points)
        rows[path.name] = {"area_far": unsupported, "points_near": covered, "cpu_seconds": seconds[1]}
    return rows, all(row["area_far"] < 0.02 and row["points_near"] >= 0.9 for row in rows.values())


CASES: dict[str, Callable[[Path, Rows], tuple[Rows, bool]]] = {
    "bare": partial(sampled_meshes, outlier_share=0, target=1.25),
    "outliers": partial(sampled_meshes, outlier_share=0.01, target=1.5),
    "scans": scans,
    "signs": signs,
    "scenes": scenes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--reuse", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("outputs/raw_scans.json"))
    arguments = parser.parse_args()
    peer, results = json.loads(arguments.output.read_text())["open3d"] if arguments.reuse else {}, {}
    for count, noise in ((3000, 0), (30_000, 0.005)):  # Loads the kernels.
        ours(PointCloud(noisy_samples(ribbed_knot(), count, noise).points))
    for case in arguments.cases:
        rows, ok = CASES[case](arguments.root, peer)
        results[case], columns = {"ok": ok, "rows": rows}, list(next(iter(rows.values())))
        print(f"\n| {case} | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
        for name, row in rows.items():
            print(f"| {name} | {' | '.join(f'{value:.4g}' for value in row.values())} |")
        print(f"\nTargets {'met' if ok else 'MISSED'}", flush=True)
        write_json(arguments.output, {**machine(), "cases": results, "open3d": peer})
    sys.exit(0 if all(result["ok"] for result in results.values()) else "Some targets were missed.")


if __name__ == "__main__":
    main()
