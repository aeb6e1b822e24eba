import numpy as np
import pytest
import torch

from recon.losses.leave_one_out import leave_one_out
from recon.representations.kernel_field.cloud import to_working_frame
from recon.representations.kernel_field.field import KernelField
from recon.representations.kernel_field.leave_one_out import Neighborhoods, predict
from recon.representations.kernel_field.settings import FieldSettings
from tests import shapes
from tests.reference import patches as reference

CELL = 1.1 / 64


def field_of(points, normals, device="cpu", **settings):
    return KernelField(*to_working_frame(points, normals, None, torch.device(device))[:3], FieldSettings(**settings))


def test_the_papers_field_with_all_points_is_one_global_ridge_solve(device):
    settings = {"kernel": "matern12", "bandwidth": 1, "offset": 0.05 * 3**0.5, "ridge": 1e-5, "num_neighbors": 30}
    field = field_of(*shapes.sphere(30), device, consolidate=False, share_solves=False, **settings)
    points, normals, offset = field.points.cpu().double(), field.normals.cpu().double(), 0.05 * 3**0.5 * CELL
    sites, queries = (torch.cat([points + offset * normals, points - offset * normals]), torch.rand(99, 3) - 0.5)
    system = torch.exp(-torch.cdist(sites, sites)) + (2 * 30 * 1e-5 + 1e-5) * torch.eye(60)
    targets = offset * torch.tensor([1.0, -1.0]).double().repeat_interleave(30)
    expected = torch.exp(-torch.cdist(queries.double(), sites)) @ torch.linalg.solve(system, targets)
    values = field.solve(CELL)(queries.to(device)).cpu()
    torch.testing.assert_close(values, expected.float(), rtol=0, atol=2e-4 * expected.abs().max().item())


def test_negating_the_normals_negates_the_field():
    points, normals = shapes.torus(2000)
    queries = torch.rand(500, 3) - 0.5
    values, negated = (field_of(points, sign * normals).solve(1e-4)(queries) for sign in (1, -1))
    torch.testing.assert_close(negated, -values, rtol=1e-3, atol=1e-5)


def test_shared_solves_have_no_jumps_where_a_solve_a_query_has():
    line = torch.linspace(0, 0.4, 20_000)[:, None] * torch.tensor([0.0, 1.0, 0.0]) + torch.tensor([0.35, -0.2, 0.14])

    def largest_jump(**settings):
        return field_of(*shapes.torus(500), num_neighbors=8, **settings).solve(CELL)(line).diff(n=2).abs().max()

    assert largest_jump() < 1e-5 < 1e-4 < largest_jump(share_solves=False)


@pytest.mark.parametrize(("count", "noise"), [(20_000, 0.0), (20_000, 0.002), (400_000, 0.004)])
def test_the_survey_finds_spacing_noise_and_area(count, noise):
    points, normals = shapes.sphere(count, 0.5)
    points += np.random.default_rng(1).normal(0, noise, points.shape)
    survey, size = field_of(points.repeat(2, 0), normals.repeat(2, 0)).survey, np.ptp(points, axis=0).max()
    assert survey.count == pytest.approx(count, rel=0.01)
    assert survey.noise * size == pytest.approx(noise, rel=0.15, abs=1e-6)
    assert survey.spacing * size == pytest.approx((np.pi / count) ** 0.5, rel=0.1)
    assert survey.area * size**2 == pytest.approx(np.pi, rel=0.15)


def left_out(kernel):
    field = field_of(*shapes.torus(300), kernel=kernel, num_neighbors=12, bandwidth=0.3)
    batch = Neighborhoods.left_out_of(field, CELL, 9, torch.Generator().manual_seed(0))
    return field, batch


@pytest.mark.parametrize("kernel", ["matern12", "matern32", "matern52", "gaussian", "arccos"])
def test_a_prediction_is_that_of_the_ops_twin(kernel):
    field, batch = left_out(kernel)
    regression = field.regression(CELL)
    prediction = predict(regression, batch)
    parameters = regression.hyperparameters(batch.spacing[:1].double())
    arrays = (batch.points[0], batch.normals[0], batch.weights[0], torch.arange(12)[None], torch.zeros(1, 3))
    probes = parameters["offset"] * torch.stack([batch.normal[0], -batch.normal[0]])
    arrays = (arrays[0].double(), *arrays[1:])
    outer, inner = reference.patch_values(kernel, *arrays, probes, **parameters)[0]
    torch.testing.assert_close(prediction.value[0], (outer + inner) / (2 * batch.spacing[0]), rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(prediction.slope[:1], (outer - inner) / (2 * parameters["offset"]), rtol=1e-3, atol=0)


@pytest.mark.parametrize("kernel", ["matern12", "matern32", "arccos"])
def test_the_loss_has_true_gradients(kernel):
    field, batch = left_out(kernel)
    regression = field.regression(CELL)

    def loss(log_gains):
        return leave_one_out(predict(type(regression)(**vars(regression) | {"log_gains": log_gains}), batch))

    assert torch.autograd.gradcheck(loss, torch.zeros(3, dtype=torch.float64, requires_grad=True))


def test_a_left_out_point_is_not_among_its_neighbours():
    assert left_out("matern12")[1].points.norm(dim=-1).min() > 1e-4
