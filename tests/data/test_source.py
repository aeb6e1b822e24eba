import subprocess
import sys

import numpy as np
import pytest
import trimesh

from recon.data.source import DataSource
from recon.errors import ReconError
from recon.geometry import Mesh


@pytest.fixture
def cloud_path(tmp_path):
    points = np.random.default_rng(0).random((5000, 3)) * [10, 2, 1] + 5e6
    np.savez(tmp_path / "pointcloud.npz", points=points, normals=-points)
    return tmp_path / "pointcloud.npz"


def test_subsampling_keeps_rows_together_and_follows_the_seed(cloud_path):
    source = DataSource(path=cloud_path.parent, num_points=1000)
    cloud = source.load(0)
    assert len(np.unique(cloud.points, axis=0)) == 1000
    np.testing.assert_array_equal(cloud.normals, -cloud.points)
    np.testing.assert_array_equal(cloud.points, source.load(0).points)
    assert (cloud.points != source.load(1).points).any()
    assert len(DataSource(path=cloud_path, num_points=10**6).load(0)) == 5000


def test_noise_is_a_share_of_the_longest_side(cloud_path):
    cloud = DataSource(path=cloud_path, noise=0.002).load(0)
    np.testing.assert_allclose((cloud.points + cloud.normals).std(axis=0), 0.02, rtol=0.05)


def test_flaws_pass_through(tmp_path):
    (tmp_path / "a.xyz").write_text("nan 0 0 0 0 1\n1 2 3 0 0 0\n1 2 3 0 0 1\n4 4 4 nan 0 1\n")
    cloud = DataSource(path=tmp_path / "a.xyz", noise=0.01).load(0)
    assert np.isfinite(cloud.points).all(axis=1).tolist() == [False, True, True, True]
    np.testing.assert_array_equal(cloud.normals, [[0, 0, 1], [0, 0, 0], [0, 0, 1], [np.nan, 0, 1]])


def test_meshes_are_sampled_with_outward_normals(tmp_path):
    trimesh.creation.box().export(tmp_path / "box.ply")
    cloud = DataSource(path=tmp_path / "box.ply").load(0)
    assert len(cloud) == 100_000
    np.testing.assert_allclose((cloud.points * cloud.normals).sum(axis=1), 0.5)


def test_a_mesh_without_area_is_refused(tmp_path):
    Mesh(np.zeros((3, 3)), np.array([[0, 1, 2]])).save(tmp_path / "dot.ply")
    with pytest.raises(ReconError, match="area is zero"):
        DataSource(path=tmp_path / "dot.ply").load(0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": None}, "no input"),
        ({"path": "gone.ply"}, "gone.ply does not exist"),
        ({"path": None, "root": "data", "scene": 24}, "no scene 24 in data"),
        ({"num_points": 0}, "num_points"),
        ({"noise": -1}, "noise"),
        ({"bounds": [0, 0, 0, 1, 1]}, "bounds"),
        ({"bounds": [0, 1, 0, 1, 0, 1]}, "lower corner"),
        ({"hold_out_every": 8}, "apply to photos"),
    ],
)
def test_bad_settings(cloud_path, settings, message):
    with pytest.raises(ReconError, match=message):
        DataSource(**{"path": cloud_path, **settings}).load(0)


def test_reading_a_cloud_imports_nothing_slow(cloud_path):
    script = (
        f"import sys; from recon.data.source import DataSource; DataSource(path={str(cloud_path)!r}).load(0);"
        "assert not {'torch', 'trimesh', 'scipy', 'pycolmap'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
