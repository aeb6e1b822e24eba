"""Equations 37 to 39 and 41 of CVTSplat, as sums over one view."""

import torch
from kornia.metrics import ssim


def relative_squared_error(color, rgb, mask, floor):
    return ((color - rgb).square() / rgb.clamp_min(floor) * mask[..., None]).sum()


def dissimilarity(color, rgb, mask):
    similarity = ssim(color.permute(2, 0, 1)[None], rgb.to(color).permute(2, 0, 1)[None], 11, eps=0.0)
    return ((1 - similarity) * mask).sum() / 3


def depth_smoothness(z_depth):
    own = z_depth[1:-1, 1:-1]
    around = torch.stack([z_depth[1:-1, :-2], z_depth[1:-1, 2:], z_depth[:-2, 1:-1], z_depth[2:, 1:-1]]).detach()
    valid = (own > 0) & (around > 0).all(0)
    return ((own - around.mean(0)).abs() * valid).sum()
