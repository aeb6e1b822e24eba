"""Watching a render as it trains."""

import torch
from torch import Tensor

from recon.losses.prediction import ComparedView


def psnr(view: ComparedView) -> float:
    """In decibels, within the mask."""
    errors = (view.render.color.detach() - view.rgb).square().mean(dim=-1)
    mask = torch.ones_like(errors) if view.mask is None else view.mask
    return float(-10 * ((errors * mask).sum() / mask.sum().clamp_min(1e-6)).clamp_min(1e-10).log10())


def pictures(view: ComparedView) -> dict[str, Tensor]:
    """[H, W, 3] images in 0..1. Normals are in the camera's frame, near is bright, and errors are four times."""
    render = view.render
    rotation = render.color.new_tensor(render.camera.rotation)
    has_depth = render.z_depth > 0
    near, far = render.z_depth[has_depth].aminmax() if has_depth.any() else (0, 1)
    nearness = has_depth * (1 - 0.85 * (render.z_depth - near) / (far - near + 1e-9))
    shown = 1 if view.mask is None else torch.maximum(view.mask, 1 - render.transmittance)[..., None]
    images = {
        "color": render.color * shown,  # Outside the masks, the background learns nothing.
        "normal": 0.5 + render.normal @ rotation.T * rotation.new_tensor([0.5, -0.5, -0.5]),
        "depth": nearness[..., None].expand(-1, -1, 3),
        "error": 4 * (render.color - view.rgb).abs() * shown,
    }
    return {name: image.clamp(0, 1) for name, image in images.items()}
