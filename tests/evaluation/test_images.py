import sys

import numpy as np
import pytest
import torch
from skimage import data, metrics, morphology

from recon.errors import ReconError
from recon.evaluation.images import eroded, score_image
from recon.evaluation.perceptual import load_lpips

PHOTO = data.astronaut()[50:170, 150:300] / 255
RENDER = (PHOTO + np.random.default_rng(0).normal(0, 0.1, PHOTO.shape) * np.linspace(0, 1, 150)[:, None]).clip(0, 1)
MASK = np.hypot(*(np.indices((120, 150)) - 40)) < 55  # Cut by the image's edge.
SKIMAGE_OPTIONS = {"data_range": 1, "channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}


def scores(render=RENDER, mask=None, perceptual=None):
    pytest.importorskip("kornia")
    images = (torch.tensor(image).float() for image in (render, PHOTO))
    return score_image(*images, None if mask is None else torch.tensor(mask), perceptual)


def test_unmasked_scores_are_those_of_scikit_image():
    expected = {
        "psnr": metrics.peak_signal_noise_ratio(PHOTO, RENDER),
        "ssim": metrics.structural_similarity(PHOTO, RENDER, **SKIMAGE_OPTIONS),
    }
    assert scores() == pytest.approx(expected, abs=1e-4)


def test_masked_scores_are_those_of_scikit_image():
    blanked = (image * MASK[..., None] for image in (PHOTO, RENDER))
    _, similarity = metrics.structural_similarity(*blanked, full=True, **SKIMAGE_OPTIONS)
    expected = {
        "psnr": metrics.peak_signal_noise_ratio(PHOTO[MASK], RENDER[MASK]),
        "ssim": similarity[5:-5, 5:-5][MASK[5:-5, 5:-5]].mean(),
    }
    assert scores(mask=MASK) == pytest.approx(expected, abs=1e-4)


def test_the_background_plays_no_part():
    assert scores(np.where(MASK[..., None], PHOTO, 0.7), MASK) == pytest.approx({"psnr": 100, "ssim": 1})
    assert scores(mask=np.zeros_like(MASK)) is None


@pytest.mark.parametrize("mask", [MASK, np.ones_like(MASK)])
@pytest.mark.parametrize("radius", [0, 2, 5])
def test_erosion_is_by_a_disc_and_spares_the_edge(mask, radius):
    assert np.array_equal(eroded(mask, radius), morphology.erosion(mask, morphology.disk(radius), mode="ignore"))


def test_a_missing_extra_names_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    with pytest.raises(ReconError, match=r"recon-surfaces\[lpips\]"):
        load_lpips("unused", torch.device("cpu"))


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")
def test_lpips_is_that_of_the_package_with_the_weights_of_a_folder(tmp_path):
    lpips = pytest.importorskip("lpips")
    from safetensors.torch import save_file

    with pytest.raises(ReconError, match=r"protocol\.lpips_weights=.*no VGG-16"):
        load_lpips(str(tmp_path), torch.device("cpu"))
    network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = {f"features.{key.split('.', 1)[1]}": value for key, value in network.net.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    distance = load_lpips(str(tmp_path), torch.device("cpu"))
    expected = network(*(torch.tensor(2 * image - 1).float().permute(2, 0, 1)[None] for image in (RENDER, PHOTO)))
    assert scores(perceptual=distance)["lpips"] == pytest.approx(expected.item(), rel=1e-4)
    # The noise grows from left to right.
    assert scores(RENDER, MASK, distance)["lpips"] < scores(RENDER, MASK[:, ::-1].copy(), distance)["lpips"]
