import numpy as np
import pytest
import torch
import trimesh

from recon.data.photos.bounds import grid_centers
from recon.data.photos.generated import Studio, orbit_cameras
from recon.data.photos.solids import hull_distances
from recon.geometry import Bounds, Mesh, PhotoScene, View


@pytest.fixture(scope="module")
def bowl():
    profile = np.array([[0, -0.3], [0.4, -0.3], [0.5, 0.3], [0.42, 0.3], [0.25, 0.0], [0, 0.0]])
    mesh = trimesh.creation.revolve(profile, sections=48)
    studio = Studio(Mesh(np.array(mesh.vertices), np.array(mesh.faces)))
    photos = [(camera, studio.photograph(camera)) for camera in orbit_cameras(np.zeros(3), 0.6, 48, (128, 112))]
    views = tuple(View("", camera, lambda photo=photo: photo) for camera, photo in photos)
    return PhotoScene(views, (), Bounds(np.array([-0.6, -0.6, -0.4]), np.array([0.6, 0.6, 0.4]), "test"), True)


def test_stereo_carves_the_hollow_that_silhouettes_miss_and_nothing_solid(bowl):
    hull, carved = (hull_distances(bowl, 48, stereo) for stereo in (None, torch.device("cpu")))
    x, y, z = np.moveaxis(grid_centers(bowl.bounds.lower, bowl.bounds.upper, hull.shape), -1, 0)
    radius = np.hypot(x, y)
    hollow, solid = (radius < 0.25) & (abs(z - 0.2) < 0.08), (radius < 0.36) & (abs(z + 0.15) < 0.11)
    assert (hull[hollow | solid] < 0).all()
    assert (hull[radius > 0.55] > 0).all()
    assert (carved[hollow] > 0).mean() > 0.95
    assert (carved[solid] < 0).all()
