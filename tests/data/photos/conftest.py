import numpy as np
import pytest
import trimesh

from recon.data.photos.generated import Studio, orbit_cameras
from recon.geometry import Mesh


@pytest.fixture(scope="session")
def torus():
    """Off the origin and not of unit size, like a real scene."""
    shape = trimesh.creation.torus(40, 15)
    return Mesh(np.array(shape.vertices) + np.array([30, -20, 600]), np.array(shape.faces))


@pytest.fixture(scope="session")
def shots(torus):
    """Twelve pairs of a camera and its photo of the torus."""
    studio = Studio(torus)
    cameras = orbit_cameras(torus.vertices.mean(axis=0), 55, 12, (96, 72))
    return [(camera, studio.photograph(camera)) for camera in cameras]
