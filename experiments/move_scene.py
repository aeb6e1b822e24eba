"""Train on a DTU scan in other units or at another origin, and score the mesh back in the original frame.

    python experiments/move_scene.py ROOT scan902 FOLDER --scale 1000 --shift 5e6 model=sparse_voxels preset=draft

The scan is in IDR's layout. Further arguments go to train.py.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

from recon.data.geometry_files import read_geometry
from recon.geometry import Mesh

PROJECT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("scene")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--shift", type=float, default=0.0)
    arguments, overrides = parser.parse_known_args()
    source, folder, scale, shift = arguments.root / arguments.scene, arguments.folder, arguments.scale, arguments.shift

    (folder / "scene").mkdir(parents=True)
    for name in ("image", "mask"):
        (folder / "scene" / name).symlink_to((source / name).resolve())
    to_original = np.block([[np.eye(3) / scale, np.full((3, 1), -shift / scale)], [np.zeros(3), 1.0]])
    with np.load(source / "cameras.npz") as cameras:
        moved = {key: value @ to_original if key.startswith("world_mat") else value for key, value in cameras.items()}
    np.savez(folder / "scene/cameras.npz", **moved)

    def run(script: str, *settings: str) -> None:
        subprocess.run([sys.executable, PROJECT / script, *settings], check=True)

    run("train.py", f"data.path={folder / 'scene'}", f"hydra.run.dir={folder / 'run'}", *overrides)
    mesh = read_geometry(folder / "run/mesh.ply")
    assert isinstance(mesh, Mesh)
    Mesh((mesh.vertices.astype(np.float64) - shift) / scale, mesh.faces).save(folder / "back.ply")
    scan = f"data.root={arguments.root}", f"data.scene={arguments.scene}"
    run("eval.py", "protocol=dtu", f"mesh={folder / 'back.ply'}", *scan, f"hydra.run.dir={folder / 'score'}")


if __name__ == "__main__":
    main()
