"""Time a DTU score of the real benchmark's size, beside the official steps on scikit-learn's k-d tree.

    python experiments/benchmark_dtu.py

The scan is generated. Each contender runs in a process of its own, from the files to the score.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat

from recon.data.geometry_files import read_geometry
from recon.evaluation.lattice import lattice_points
from recon.evaluation.surfaces import stored_points
from recon.files import write_json
from recon.geometry import Mesh
from recon.geometry.writing import write_geometry

EVAL_SCRIPT = Path(__file__).resolve().parents[1] / "eval.py"


def terrain(side: float, resolution: int) -> np.ndarray:
    """[resolution^2, 3] points in millimetres on hills, over a square about the origin."""
    x, y = np.meshgrid(*[np.linspace(-side / 2, side / 2, resolution)] * 2)
    z = 600 + 30 * np.sin(x / 40) * np.cos(y / 55) + 3 * np.sin(x / 6 + y / 9)
    return np.stack([x, y, z], axis=-1).reshape(-1, 3)


def write_scan(root: Path, scale: float) -> None:
    """Write a scan of 3M x `scale` points, a faulty mesh of 2M x `scale` faces, and one huge triangle."""
    rng, side = np.random.default_rng(0), 350 * scale**0.5
    reference = terrain(side, round((3e6 * scale) ** 0.5))
    reference += rng.normal(0, 0.02, reference.shape)
    write_geometry(root / "Points/stl/stl001_total.ply", reference)
    box = np.array([[-side / 2 - 10] * 2 + [540], [side / 2 + 10] * 2 + [700]])
    grid = np.ones(np.ceil(np.ptp(box, axis=0) / 2).astype(int), bool)
    (root / "ObsMask").mkdir()
    savemat(root / "ObsMask/ObsMask1_10.mat", {"ObsMask": grid, "BB": box, "Res": 2.0})
    savemat(root / "ObsMask/Plane1.mat", {"P": np.array([[0], [0], [1], [-572.0]])})

    resolution = round((1e6 * scale) ** 0.5) + 1
    vertices = terrain(1.15 * side, resolution)
    vertices[:, 2] += 0.6 * np.sin(vertices[:, 0] / 3) + rng.normal(0, 0.05, len(vertices))
    # A dome where the scan is flat: outliers in both directions, some beyond the 20 mm limit.
    vertices[:, 2] += 60 * np.exp(-((np.linalg.norm(vertices[:, :2], axis=1) / (0.12 * side)) ** 4))
    corner = np.arange(resolution**2).reshape(resolution, -1)[:-1, :-1].reshape(-1, 1)
    faces = corner + np.array([0, 1, resolution, resolution + 1, resolution, 1])
    Mesh(vertices, faces.reshape(-1, 3)).save(root / "mesh.ply")
    huge = np.array([[-1e6, -1e6, 600], [2e6, -1e6, 600], [-1e6, 2e6, 600]])
    Mesh(huge, np.array([[0, 1, 2]])).save(root / "huge_triangle.ply")


def score_on_scikit_learn(root: Path) -> dict[str, float]:
    """The official script's steps. It is lent our reader and sampler, and writes no error clouds."""
    from sklearn.neighbors import NearestNeighbors

    mesh, reference = read_geometry(root / "mesh.ply"), read_geometry(root / "Points/stl/stl001_total.ply")
    assert isinstance(mesh, Mesh)
    truth = stored_points(reference).astype(np.float64)
    points = np.r_[mesh.vertices, lattice_points(mesh, 0.2, np.full(3, -1e5), np.full(3, 1e5))]
    points = np.random.default_rng(0).permutation(points)
    tree = NearestNeighbors(n_neighbors=1, radius=0.2, algorithm="kd_tree", n_jobs=-1)
    alive = np.ones(len(points), bool)
    for point, neighbors in enumerate(tree.fit(points).radius_neighbors(points, return_distance=False)):
        if alive[point]:
            alive[neighbors] = False
            alive[point] = True
    mask, plane = loadmat(root / "ObsMask/ObsMask1_10.mat"), loadmat(root / "ObsMask/Plane1.mat")["P"][:, 0]
    lower, upper = mask["BB"]
    points = points[alive & ((points >= lower - 60) & (points < upper + 120)).all(axis=1)]
    cells = ((points - lower) / mask["Res"]).round().astype(int)
    in_grid = ((cells >= 0) & (cells < mask["ObsMask"].shape)).all(axis=1)
    observed = points[in_grid][mask["ObsMask"][tuple(cells[in_grid].T)] > 0]
    there = tree.fit(truth).kneighbors(observed)[0]
    back = tree.fit(points).kneighbors(truth[truth @ plane[:3] + plane[3] > 0])[0]
    return {"chamfer": float(there[there < 20].mean() + back[back < 20].mean()) / 2}


def measure(output_dir: Path, *arguments: str) -> dict[str, float]:
    """Run Python with the arguments, which must leave a metrics.json in `output_dir`."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{arguments} failed.")
    chamfer = json.loads((output_dir / "metrics.json").read_bytes())["chamfer"]
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
        "chamfer": chamfer,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the points, faces and area.")
    parser.add_argument("--repeats", type=int, default=3, help="The run of median time is reported.")
    parser.add_argument("--no-peer", action="store_true", help="Leave scikit-learn out.")
    parser.add_argument("--output", type=Path, default=Path("outputs/benchmark_dtu.json"))
    parser.add_argument("--write-scan", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--run-peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write_scan:
        return write_scan(options.write_scan, options.scale)
    if options.run_peer:
        return write_json(options.run_peer / "metrics.json", score_on_scikit_learn(options.run_peer))

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        # In a process of its own, since a child's peak memory starts from that of its parent.
        subprocess.run([sys.executable, __file__, f"--write-scan={root}", f"--scale={options.scale}"], check=True)
        ours = [str(EVAL_SCRIPT), "protocol=dtu", f"data.root={root}", "data.scene=scan1", f"hydra.run.dir={root}"]
        contenders: dict[str, list[str]] = {
            "recon, one huge triangle": [*ours, f"mesh={root}/huge_triangle.ply"],
            "recon": [*ours, f"mesh={root}/mesh.ply"],
            "recon, no figures": [*ours, f"mesh={root}/mesh.ply", "protocol.figures=false"],
            **({} if options.no_peer else {"scikit-learn": [__file__, f"--run-peer={root}"]}),
        }
        for name, arguments in contenders.items():
            runs = [measure(root, *arguments) for _ in range(options.repeats)]
            results[name] = sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]
            print(f"{name:<26}{results[name]}", flush=True)
    write_json(options.output, {"scale": options.scale, "cores": len(os.sched_getaffinity(0)), **results})


if __name__ == "__main__":
    main()
