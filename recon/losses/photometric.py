"""How renders differ from their photos and masks (CVTSplat, eq. 37-39)."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from recon.losses.prediction import PhotoPrediction


def relative_squared_error(prediction: PhotoPrediction, *, floor: float = 0.01) -> Tensor:
    """(render - photo)² / max(photo, floor) within the mask, summed over the channels."""
    total = prediction.views[0].rgb.new_zeros(())
    for view in prediction.views:
        error = (view.render.color - view.rgb).square() / view.rgb.clamp_min(floor)
        total = total + (error if view.mask is None else error * view.mask[..., None]).sum()
    return total / prediction.num_pixels


def mask_error(prediction: PhotoPrediction) -> Tensor:
    """(opacity - mask)², which is 0 without masks."""
    total = prediction.views[0].rgb.new_zeros(())
    for view in prediction.views:
        if view.mask is not None:
            total = total + (view.render.transmittance + (view.mask - 1)).square().sum()
    return total / prediction.num_pixels


def structural_dissimilarity(prediction: PhotoPrediction, *, window_size: int = 11) -> Tensor:
    """1 - SSIM within the mask, averaged over the channels."""
    from kornia.metrics import ssim

    total = prediction.views[0].rgb.new_zeros(())
    for view in prediction.views:
        images = (image.permute(2, 0, 1)[None] for image in (view.render.color, view.rgb))
        error = 1 - ssim(*images, window_size)[0].mean(dim=0)
        total = total + (error if view.mask is None else error * view.mask).sum()
    return total / prediction.num_pixels
