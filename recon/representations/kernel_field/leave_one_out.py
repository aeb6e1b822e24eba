"""Predicting points that were left out of the cloud, differentiably in the bandwidth and the ridges."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon.representations.kernel_field.field import KernelField
from recon.representations.kernel_field.regression import Regression

# A fold leaves out so few points that a neighbourhood mostly lacks just the one that it predicts.
_NUM_FOLDS = 32


@dataclass(frozen=True)
class Neighborhoods:
    """B points, each at the origin of its own frame, with the K nearest points of a cloud that never held it.

    Attributes:
        normal: [B, 3] that of the point.
        points, normals: [B, K, 3].
        weights: [B, K].
        spacing: [B].
    """

    normal: Tensor
    points: Tensor
    normals: Tensor
    weights: Tensor
    spacing: Tensor

    @classmethod
    def left_out_of(cls, field: KernelField, cell_size: float, count: int, generator: torch.Generator) -> Self:
        """About `count` of the field's points, or all of a smaller cloud."""
        regression, size, device = field.regression(cell_size), len(field.points), field.points.device
        fold_size = min(max(size // _NUM_FOLDS, 1), count)
        folds = torch.randperm(size, generator=generator)[: min(size, count) // fold_size * fold_size]
        parts = []
        for fold in folds.view(-1, fold_size).sort().values.to(device):
            # Left out before merging and smoothing, or its noise would be in its neighbours.
            kept = torch.ones(size, dtype=torch.bool, device=device).index_fill_(0, fold, False)
            cloud, centers = field.fitted_cloud(cell_size, kept), field.points[fold]
            rows, spacing = regression.neighborhoods(cloud, field.settings.search.index(cloud.points), centers)
            around = (cloud.points[rows] - centers[:, None], cloud.normals[rows], cloud.weights[rows])
            parts.append((field.normals[fold], *around, spacing))
        widest = max(part[1].shape[1] for part in parts)  # Folds of a tiny cloud can merge to fewer than K points.
        parts = [part for part in parts if part[1].shape[1] == widest]
        return cls(*(torch.cat(arrays) for arrays in zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.normal)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Prediction:
    """The field at B left-out points, which should lie on its zero set with a positive slope.

    Attributes:
        value: [B] in local point spacings.
        slope: [B] the derivative along the point's normal.
    """

    value: Tensor
    slope: Tensor


def predict(regression: Regression, batch: Neighborhoods) -> Prediction:
    """Solve each neighbourhood in float64 torch, since the fused op has no gradients."""
    parameters = regression.hyperparameters(batch.spacing.double())
    offset, bandwidth = parameters["offset"][:, None, None], parameters["bandwidth"][:, None, None]
    signs = offset.new_tensor([1.0, -1.0])
    sides = signs.repeat(batch.points.shape[1])[:, None]
    sites = batch.points.repeat_interleave(2, dim=1) + sides * offset * batch.normals.repeat_interleave(2, dim=1)
    probes = signs[:, None] * offset * batch.normal[:, None]

    same_point = torch.eye(batch.points.shape[1], device=signs.device).kron(signs.new_ones(2, 2))
    on_positions = parameters["position_ridge"][:, None] / batch.weights.repeat_interleave(2, dim=1)
    ridges = on_positions[..., None] + parameters["normal_ridge"][:, None, None] * sides * sides.T
    system = _covariance(regression.kernel, sites, sites, bandwidth) + same_point * ridges / 2
    alpha = torch.linalg.solve(system, sides * offset)
    outer, inner = (_covariance(regression.kernel, probes, sites, bandwidth) @ alpha)[..., 0].unbind(1)
    return Prediction((outer + inner) / (2 * batch.spacing), (outer - inner) / (2 * parameters["offset"]))


def _covariance(kernel: str, a: Tensor, b: Tensor, bandwidth: Tensor) -> Tensor:
    """[B, M, 3], [B, N, 3] and [B, 1, 1] -> [B, M, N]."""
    distances = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    r = distances / bandwidth
    match kernel:
        case "matern12":
            return torch.exp(-r)
        case "matern32":
            return (1 + math.sqrt(3) * r) * torch.exp(-math.sqrt(3) * r)
        case "matern52":
            return (1 + math.sqrt(5) * r + 5 / 3 * r**2) * torch.exp(-math.sqrt(5) * r)
        case "gaussian":
            return torch.exp(-(r**2) / 2)
    crossed = torch.linalg.cross(a[:, :, None], b[:, None]).square().sum(-1)
    sine, cosine = (r**2 + crossed / bandwidth**4 + 1e-30).sqrt(), 1 + a @ b.mT / bandwidth**2
    return (sine + 2 * (math.pi - torch.atan2(sine, cosine)) * cosine) / (2 * math.pi)
