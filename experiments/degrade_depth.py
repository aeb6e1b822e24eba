"""Make a stand-in for a monocular prior from a scene's true mesh, for ablations where no network's weights can be had.

    python -m experiments.degrade_depth SCENE MESH.ply FOLDER

Each photo's true disparity is rendered at a quarter of its size, bent, blurred, and given a factor and an offset of its
own. Train on the result with `prior=folder prior.path=FOLDER prior.holds=disparity`.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from experiments.mesh_rays import depth_caster
from recon.data.geometry_files import read_geometry
from recon.data.photos.pyramid import level_camera
from recon.data.source import DataSource
from recon.files import write_whole
from recon.geometry import Mesh, PhotoScene


def degraded(disparity: np.ndarray, is_hit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[H, W] with a smooth error whose deviation is a tenth of the range of the pixels that show the mesh."""
    low, high = disparity[is_hit].min(), disparity[is_hit].max()
    nearest = distance_transform_edt(~is_hit, return_distances=False, return_indices=True)
    relative = ((disparity - low) / (high - low))[tuple(nearest)]
    bend = gaussian_filter(rng.normal(size=relative.shape), len(relative) / 8)
    relative = gaussian_filter(relative ** rng.uniform(0.8, 1.25) + 0.1 * bend / bend.std(), 1.0)
    return rng.uniform(0.5, 2) * (low * rng.uniform(0.8, 1.2) + (high - low) * relative)


def write_maps(scene_path: Path, mesh_path: Path, folder: Path) -> None:
    scene, mesh = DataSource(path=scene_path).load(0), read_geometry(mesh_path)
    if not (isinstance(scene, PhotoScene) and isinstance(mesh, Mesh)):
        raise SystemExit("Give a scene of photos, and then a mesh.")
    scene, rng = scene.normalised(), np.random.default_rng(0)
    cast = depth_caster(scene, mesh)
    for view in scene.views:
        z_depth = cast(level_camera(view.camera, 2))
        disparity = degraded(z_depth.reciprocal().numpy(), (z_depth > 0).numpy(), rng)
        with write_whole((folder / view.name).with_suffix(".npy")) as file:
            np.save(file, disparity.astype(np.float32))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs=3, type=Path, metavar="PATH")
    write_maps(*parser.parse_args().paths)
