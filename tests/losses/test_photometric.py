import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from recon.losses.photometric import absolute_error, mask_error, relative_squared_error, structural_dissimilarity
from tests.losses.predictions import prediction, view
from tests.reference import image_losses as reference
from tests.reference.gradients import assert_same_with_gradients
from tests.reference.textured_plane import OWN

SIZES = [(45, 101), (6, 7)]  # Several strips with a partial packet, and less than a packet.
NUM_PIXELS = 45 * 101 + 6 * 7


def images(*channels):
    return [torch.rand(height, width, *channels) ** 3 for width, height in SIZES]


def step(device, colors, photos, masks):
    views = zip(SIZES, colors, photos, masks, strict=True)
    return prediction(*(view(replace(OWN, size=s), device, color=c, rgb=p, mask=m) for s, c, p, m in views))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        (partial(relative_squared_error, floor=0.05), partial(reference.relative_squared_error, floor=0.05)),
        (absolute_error, lambda color, rgb, mask: ((color - rgb).abs().mean(-1) * mask).sum()),
    ],
)
def test_color_errors_match_their_twins(device, masked, loss, plain):
    photos, masks = images(3), images() if masked else [None, None]
    weights = masks if masked else [torch.ones(1, 1)] * 2
    assert_same_with_gradients(
        lambda *colors: loss(step(device, colors, photos, masks)),
        lambda *colors: sum(map(plain, colors, photos, weights)) / NUM_PIXELS,
        images(3),
        device,
    )


@pytest.mark.parametrize("masked", [True, False])
def test_dissimilarity_matches_kornia(device, masked):
    photos, masks = images(3), images() if masked else [None, None]
    if masked:  # Whole strips without weight, which still get a gradient from their neighbours.
        masks[0][32:96] = masks[0][:, 10:27] = 0
    weights = masks if masked else [torch.ones(1, 1)] * 2
    assert_same_with_gradients(
        lambda *colors: structural_dissimilarity(step(device, colors, photos, masks)),
        lambda *colors: sum(map(reference.dissimilarity, colors, photos, weights)) / NUM_PIXELS,
        [photo + 0.3 * noise for photo, noise in zip(photos, images(3), strict=True)],
        device,
        tolerance=1e-4,
    )


def test_dissimilarity_of_flat_images_is_that_of_their_brightness(device):
    colors, photos = ([torch.full_like(image, value) for image in images(3)] for value in (0.1, 0.2))
    loss = structural_dissimilarity(step(device, colors, photos, [None, None]))
    assert loss.item() == pytest.approx(1 - (2 * 0.1 * 0.2 + 1e-4) / (0.1**2 + 0.2**2 + 1e-4), abs=1e-4)


def test_mask_error_compares_opacity_with_the_mask():
    ones = torch.ones(34, 45)
    masked, unmasked = (view(OWN, "cpu", transmittance=0.1 * ones, mask=mask) for mask in (0.6 * ones, None))
    assert mask_error(prediction(masked, unmasked)).item() == pytest.approx(0.3**2 / 2)
    assert mask_error(prediction(unmasked)) == 0


def test_losses_can_be_named_without_importing_torch():
    code = "import sys; from recon.losses import depth, multi_view, photometric; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
