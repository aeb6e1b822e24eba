"""Terms on one view's depth map."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from recon.losses.prediction import PhotoPrediction


def depth_smoothness(prediction: PhotoPrediction) -> Tensor:
    """|depth - mean of its four neighbours|, where all five have depth. The mean is held fixed (CVTSplat, eq. 41)."""
    from cuda_ops.pixel_errors import depth_roughness

    return prediction.per_pixel(depth_roughness(view.render.z_depth) for view in prediction.views)
