"""Terms on one view's depth map."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from recon.losses.prediction import PhotoPrediction


def depth_smoothness(prediction: PhotoPrediction, *, max_step: float | None = None) -> Tensor:
    """|depth - mean of its four neighbours|, where all five have depth. The mean is held fixed (CVTSplat, eq. 41).

    Args:
        max_step: A neighbour whose depth differs by more pixel footprints (z-depth / focal length) is across an
            occlusion edge, and the pixel is left out. None sets no limit.
    """
    from cuda_ops.pixel_errors import depth_roughness

    renders = [view.render for view in prediction.views]
    limit = 1e30 if max_step is None else max_step
    return prediction.per_pixel(
        depth_roughness(render.z_depth, *(limit / render.camera.focal).tolist()) for render in renders
    )
