import numpy as np
import pytest

from recon.geometry.writing import write_geometry
from tests.evaluation.command import evaluate, refusal
from tests.evaluation.shapes import joined, moved, square

SHIFT = np.array([5e6, 20, 30])
RADIUS = 200**0.5  # Of the sphere around the reference, a square with sides of 20.


def write_scale_mat(folder, radius):
    scale_mat = np.r_[np.c_[radius * np.eye(3), SHIFT], [[0, 0, 0, 1]]]
    np.savez(folder / "cameras.npz", world_mat_0=np.eye(4), scale_mat_0=scale_mat)


@pytest.fixture
def command(tmp_path):
    """The overrides that score a square which lies 0.05 above its reference."""
    moved(square(20), shift=SHIFT).save(tmp_path / "jade/GTMeshRaw.ply")
    moved(square(20, z=0.05), shift=SHIFT).save(tmp_path / "mesh.ply")
    overrides = [f"mesh={tmp_path}/mesh.ply", f"data.root={tmp_path}", "data.scene=jade"]
    return [tmp_path / "out", "protocol=blendedmvs", "protocol.samples=5000", "protocol.figures=false", *overrides]


def test_the_frame_is_that_of_scale_mat_or_else_the_bounding_sphere(command, tmp_path):
    np.savez(tmp_path / "jade/cameras.npz", world_mat_0=np.eye(4))
    metrics = evaluate(*command)
    assert metrics["chamfer"] == pytest.approx(1000 * 0.05 / RADIUS, rel=1e-4)
    assert metrics["protocol"]["frame"] == "bounding_sphere"
    write_scale_mat(tmp_path / "jade", 25)
    metrics = evaluate(*command)
    assert (metrics["chamfer"], metrics["protocol"]["frame"]) == (pytest.approx(2, rel=1e-4), "scale_mat")


def test_a_floater_counts_unless_it_is_culled_or_cut(command, tmp_path):
    moved(joined(square(20), square(10, z=2)), shift=SHIFT).save(tmp_path / "mesh.ply")
    assert evaluate(*command)["accuracy"] == pytest.approx(1000 * 2 / RADIUS / 5, rel=0.1)
    assert evaluate(*command, "protocol.cull=largest_component")["accuracy"] < 1e-3
    metrics = evaluate(*command, "protocol.max_distance=100")
    assert (metrics["accuracy"], metrics["accuracy_discarded"]) == pytest.approx((0, 0.2), abs=0.02)


def test_gaussian_surfels_compares_used_vertices_with_a_normalised_cloud(command, tmp_path):
    command.append("protocol.variant=gaussian_surfels")
    write_geometry(tmp_path / "jade/gt_pts.ply", np.r_[square(0.1).vertices, [[0.5, 0.5, 0.5]]])
    assert "scale_mat" in refusal(*command)
    write_scale_mat(tmp_path / "jade", 200)
    mesh = moved(square(20, z=1), shift=SHIFT)
    write_geometry(tmp_path / "mesh.ply", np.r_[mesh.vertices, [SHIFT]], faces=mesh.faces)
    metrics = evaluate(*command)
    scores = [metrics[key] for key in ("accuracy", "completeness", "completeness_discarded")]
    assert scores == pytest.approx([5, 5, 0.2])


def test_a_mesh_in_the_normalised_frame_is_told_so(command, tmp_path):
    square(1).save(tmp_path / "mesh.ply")
    assert "scale_mat" in refusal(*command, "protocol.max_distance=20")
    assert "wrong frame or unit" in evaluate(*command)["warnings"][0]


def test_a_named_reference_keeps_the_frame_of_its_scene_in_a_root_of_several_datasets(command, tmp_path):
    write_scale_mat(tmp_path / "jade", 25)
    (tmp_path / "blendedmvs").mkdir()
    reference = (tmp_path / "jade").rename(tmp_path / "blendedmvs/jade") / "GTMeshRaw.ply"
    assert evaluate(*command, f"reference={reference}")["protocol"]["radius"] == 25
