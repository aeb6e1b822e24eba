import numpy as np
import pytest
from scipy.stats import spearmanr

import recon
from experiments.benchmark_uncertainty import measure
from experiments.measuring import unit_mesh
from recon.uncertainty import Posterior
from tests import shapes

HOLE = np.array([1.0, 0, 0.4])


@pytest.fixture(scope="module")
def holed():
    points, normals = shapes.torus(4000)
    kept = np.linalg.norm(points - HOLE, axis=1) > 0.45
    return points[kept], normals[kept]


def test_deviations_rank_the_errors_of_a_torus_with_a_hole(holed):
    mesh = recon.reconstruct(*holed, resolution=64, boundary="closed", deviations=True)
    errors, in_hole = shapes.from_torus(mesh.vertices), np.linalg.norm(mesh.vertices - HOLE, axis=1) < 0.45
    assert in_hole.sum() > 100
    assert spearmanr(mesh.deviations[in_hole], errors[in_hole]).statistic > 0.7
    assert (errors < 2 * mesh.deviations).mean() > 0.9
    assert np.median(mesh.deviations[in_hole]) > 5 * np.median(mesh.deviations[~in_hole])


def test_deviations_rank_and_bound_the_errors_of_a_real_shape(shared_data):
    scores = measure(unit_mesh(shared_data / "points/meshes/bunny.ply")[0], 30_000, 0.0)
    assert min(scores["spearman"], scores["spearman_in_hole"]) > 0.5
    assert 0.85 < scores["within_two"] < 0.99


def test_trimming_by_deviation_opens_the_hole_alone(holed):
    whole = recon.reconstruct(*holed, resolution=64, boundary="closed", deviations=True)
    trimmed = recon.reconstruct(*holed, resolution=64, max_deviation=0.05, deviations=False)
    assert trimmed.deviations.shape == (len(trimmed.vertices),)
    assert trimmed.deviations.max() <= 0.05 < whole.deviations.max()
    assert np.linalg.norm(trimmed.vertices - HOLE, axis=1).min() > 0.15
    assert len(trimmed.faces) > 0.9 * len(whole.faces)
    assert recon.reconstruct(*holed, resolution=32, deviations=False).deviations is None
    with pytest.raises(recon.ReconError, match=r"max_deviation=1e-09 leaves nothing.*median"):
        recon.reconstruct(*holed, resolution=32, max_deviation=1e-9)


def test_the_posterior_follows_unit_and_origin_and_is_what_a_mesh_carries(holed):
    points, normals = holed
    mesh, shift = (
        recon.reconstruct(points, normals, resolution=32, deviations=True),
        np.array([665_000.0, 5_648_000.0, 240.0]),
    )
    belief = Posterior(points, normals, 32)(mesh.vertices)
    np.testing.assert_allclose(np.hypot(*belief), mesh.deviations, rtol=0.01)
    moved = Posterior(10 * points + shift, normals, 32)(10 * mesh.vertices + shift)
    assert np.isclose(moved.deviation, 10 * belief.deviation, rtol=0.01).mean() > 0.99


def test_the_mean_is_a_signed_distance_and_noise_raises_the_deviation():
    points, normals = shapes.sphere(5000)
    queries = shapes.sphere(200, seed=1)[0] * np.array([0.98, 1.02])[:, None, None]
    clean = Posterior(points, normals)(queries)
    np.testing.assert_allclose(np.median(clean.distance, axis=1), [-0.02, 0.02], atol=0.002)
    noisy = Posterior(np.random.default_rng(1).normal(points, 0.02), normals)(queries)
    assert np.median(noisy.deviation) > 3 * np.median(clean.deviation)


def test_bad_queries_are_refused(holed):
    posterior = Posterior(*holed)
    assert posterior(np.empty((0, 3))).deviation.shape == (0,)
    for queries in ([[0, 0]], [[0, 0, np.nan]], [[0, 0, 1e30]], [["a", "b", "c"]]):
        with pytest.raises(recon.ReconError, match="queries"):
            posterior(queries)
