import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from recon.geometry import Bounds, Camera, PhotoScene, PointCloud, View


def random_camera(seed, center):
    rotation = Rotation.random(random_state=seed).as_matrix()
    return Camera(rotation, np.array(center, float), np.array([9.0, 7]), np.array([2.0, 3]), (5, 4))


@given(seed=st.integers(0, 999), z_depth=st.floats(0.1, 100))
def test_rays_projection_and_matrices_agree(seed, z_depth):
    camera = random_camera(seed, [1, 2, 3])
    points = camera.center + z_depth * camera.ray_directions()
    pixels, depths = camera.project(points)
    np.testing.assert_allclose(pixels[[0, 3], [0, 4]], [[0.5, 0.5], [4.5, 3.5]])
    np.testing.assert_allclose(depths, z_depth)
    homogeneous = camera.intrinsics @ camera.world_to_camera[:3] @ [*points[1, 2], 1]
    np.testing.assert_allclose(homogeneous, np.array([2.5, 1.5, 1]) * z_depth)
    assert camera.sees(points).all()
    assert not camera.sees(2 * camera.center - points).any()


@given(seed=st.integers(0, 999), scale=st.sampled_from([0.01, 1, 1000]), shift=st.sampled_from([0, 5e6]))
def test_normalising_keeps_the_pixels_and_the_way_back(seed, scale, shift):
    camera = random_camera(seed, [shift] * 3)
    points = camera.center + scale * camera.ray_directions().reshape(-1, 3)
    bounds, views = Bounds(points.min(axis=0), points.max(axis=0), "test"), (View("", camera, None),)
    scene = PhotoScene(views, views, bounds, False, PointCloud(points)).normalised().normalised()
    np.testing.assert_allclose(abs(scene.points.points).max(), 0.5, rtol=1e-5)
    np.testing.assert_allclose(scene.to_world(scene.points.points), points, rtol=0, atol=1e-6 * scale)
    for view in scene.views + scene.held_out:
        np.testing.assert_allclose(view.camera.project(scene.points.points)[0], camera.project(points)[0], atol=1e-4)
