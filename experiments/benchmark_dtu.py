"""Time a DTU score of the real benchmark's size, beside the official steps on scikit-learn's k-d tree.

    python -m experiments.benchmark_dtu

It needs the extra `benchmark`. The scan is generated. Each contender is a whole process, from the files to the score.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from experiments.generated_scans import write_dtu_scan
from experiments.measuring import EVAL, in_own_process, python_cost
from recon.data.geometry_files import read_geometry
from recon.evaluation.lattice import lattice_points
from recon.evaluation.surfaces import stored_points
from recon.files import write_json
from recon.geometry import Mesh

PEER = "import pathlib, runpy; runpy.run_path({!r})['score_on_scikit_learn'](pathlib.Path({!r}))"


def score_on_scikit_learn(root: Path) -> None:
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
    write_json(root / "metrics.json", {"chamfer": float(there[there < 20].mean() + back[back < 20].mean()) / 2})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        in_own_process(write_dtu_scan, root, 3_000_000)
        ours = [EVAL, "protocol=dtu", f"data.root={root}", "data.scene=scan1", f"mesh={root}/mesh.ply"]
        contenders = {"recon": [*ours, f"hydra.run.dir={root}"], "scikit-learn": ["-c", PEER.format(__file__, folder)]}
        for name, command in contenders.items():
            cost = python_cost(*command)
            print(f"{name}: {cost}, chamfer {json.loads((root / 'metrics.json').read_bytes())['chamfer']:.4f}")


if __name__ == "__main__":
    main()
