import pytest
import torch

from recon.losses.multi_view import nonplanar_zncc, planar_zncc
from tests.losses.predictions import prediction, view
from tests.reference import patch_correlation as reference
from tests.reference.gradients import assert_same_with_gradients
from tests.reference.textured_plane import OTHER, OWN, plane

both = pytest.mark.parametrize("loss", [planar_zncc, nonplanar_zncc])
NUM_PIXELS = 45 * 34 + 52 * 41


def step(device, z_depth=None, **neighbor):
    views = view(OWN, device, z_depth=z_depth), view(OTHER, device, **neighbor)
    return prediction(*views, pairs=(views,))


@both
def test_matches_twin(device, loss):
    (z_depth, gray), (other_depth, other_gray) = plane(OWN), plane(OTHER)

    def twin(z_depth):
        normal = reference.depth_normals(z_depth, OWN)
        visible = reference.mutual_visibility(OWN, OTHER, z_depth, normal, other_depth, 0.7, 85)
        normal = normal if loss is planar_zncc else None
        zncc = reference.correlation(OWN, OTHER, gray, other_gray, z_depth, normal, visible, epsilon=1e-5)
        return (visible - zncc).sum() / NUM_PIXELS

    assert_same_with_gradients(
        lambda z_depth: loss(step(device, z_depth), epsilon=1e-5, tolerance=0.7),
        twin,
        [(z_depth + 0.05 * torch.randn_like(z_depth)) * (torch.rand_like(z_depth) > 0.03)],
        device,
    )


@both
def test_the_true_plane_correlates_fully(device, loss):
    # Against a blank image, each pixel that both views see costs exactly 1.
    seen = loss(step(device, rgb=torch.zeros(41, 52, 3)))
    assert seen * NUM_PIXELS > 800
    assert loss(step(device), epsilon=1e-8) / seen < 1e-3


@both
@pytest.mark.parametrize("offset", [-0.06, 0.06])
def test_a_wrong_depth_is_pulled_to_the_true_one(device, loss, offset):
    shift = torch.tensor(offset, requires_grad=True)
    optimizer = torch.optim.Rprop([shift], lr=0.005)
    for _ in range(15):
        optimizer.zero_grad()
        loss(step(device, plane(OWN)[0] + shift)).backward()
        optimizer.step()
    assert abs(shift) < 0.004


@both
def test_hidden_pixels_and_unpaired_views_cost_nothing(device, loss):
    assert loss(step(device, z_depth=plane(OWN)[0] + 1)) == 0
    assert loss(prediction(view(OWN, device))) == 0
