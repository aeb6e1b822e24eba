"""How renders differ from their photos and masks (CVTSplat, eq. 37-39)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from recon.losses.prediction import PhotoPrediction


def relative_squared_error(prediction: PhotoPrediction, *, floor: float = 0.01) -> Tensor:
    """(render - photo)² / max(photo, floor) within the mask, summed over the channels."""
    from cuda_ops.pixel_errors import relative_squares

    return _within_masks(prediction, partial(relative_squares, floor=floor))


def absolute_error(prediction: PhotoPrediction) -> Tensor:
    """|render - photo| within the mask, averaged over the channels."""
    return (
        _within_masks(
            prediction, lambda image, photo, mask: (mask.view(1, -1) @ (image - photo).abs().view(-1, 3)).sum()
        )
        / 3
    )


def mask_error(prediction: PhotoPrediction) -> Tensor:
    """(opacity - mask)², which is 0 without masks."""
    total = prediction.views[0].rgb.new_zeros(())
    for view in prediction.views:
        if view.mask is not None:
            total = total + (view.render.transmittance + (view.mask - 1)).square().sum()
    return total / prediction.num_pixels


def structural_dissimilarity(prediction: PhotoPrediction, *, fused: bool = True) -> Tensor:
    """1 - SSIM within the mask, averaged over the channels.

    Args:
        fused: Get kornia's values and gradients from a faster kernel, rather than from kornia itself.
    """
    from cuda_ops.ssim import dissimilarity

    return _within_masks(prediction, dissimilarity if fused else _kornia_dissimilarity) / 3


def _kornia_dissimilarity(image: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    from kornia.metrics import ssim

    from cuda_ops.ssim import WINDOW_SIZE

    similarity = ssim(image.permute(2, 0, 1)[None], target.permute(2, 0, 1)[None], WINDOW_SIZE, eps=0.0)
    return ((1 - similarity) * weight).sum()


def _within_masks(prediction: PhotoPrediction, error: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
    """The sum of `error(render, photo, mask)` over the views, per pixel."""
    first, *others = (
        error(view.render.color, view.rgb, view.rgb.new_ones(view.rgb.shape[:2]) if view.mask is None else view.mask)
        for view in prediction.views
    )
    return sum(others, first) / prediction.num_pixels
