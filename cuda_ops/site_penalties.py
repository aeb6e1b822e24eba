"""The regularisers of a field on sites, each a sum that is found together with its gradient in one pass."""

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.known_gradient import sum_with_gradient
from cuda_ops.runtime import Floats, Floats2, Floats3, Ints2, Static, kernel


@kernel
def _eikonal(planes: Floats2, errors: Floats, gradient: Floats2) -> None:
    for site in range(planes.shape[0]):
        normal = qd.Vector([planes[site, axis] for axis in range(3)])
        length = normal.norm(1e-20)
        errors[site] = (length - 1) ** 2
        for axis in qd.static(range(3)):
            gradient[site, axis] = 2 * (length - 1) / length * normal[axis]
        gradient[site, 3] = 0.0


def eikonal_error(planes: Tensor) -> Tensor:
    """The sum of (|gradient| - 1)² over [N, 4] planes, whose first three columns are the gradient."""
    planes = planes.contiguous()
    errors, gradient = planes.new_empty(len(planes)), torch.empty_like(planes)
    _eikonal(planes, errors, gradient)
    return sum_with_gradient(planes, errors, gradient)


@kernel
def _normal_roughness(
    neighbors: Ints2, weights: Floats2, size: Static, planes: Floats2, units: Floats2, errors: Floats, gradient: Floats2
) -> None:
    for site in range(planes.shape[0]):
        normal = qd.Vector([planes[site, axis] for axis in range(3)])
        units[site, 3] = 1 / normal.norm(1e-12)
        for axis in qd.static(range(3)):
            units[site, axis] = normal[axis] * units[site, 3]
    for site in range(planes.shape[0]):
        unit = qd.Vector([units[site, axis] for axis in range(3)])
        offset = unit
        for k in qd.static(range(size)):
            offset = offset - weights[site, k] * qd.Vector([units[neighbors[site, k], axis] for axis in range(3)])
        errors[site] = offset.norm_sqr()
        across = 2 * units[site, 3] * (offset - offset.dot(unit) * unit)
        for axis in qd.static(range(3)):
            gradient[site, axis] = across[axis]
        gradient[site, 3] = 0.0


def normal_roughness(neighbors: Tensor, weights: Tensor, planes: Tensor) -> Tensor:
    """Like `roughness`, for the unit normals of [N, 4] planes."""
    planes = planes.contiguous()
    errors, (units, gradient) = planes.new_empty(len(planes)), planes.new_empty(2, *planes.shape)
    _normal_roughness(neighbors, weights, neighbors.shape[1], planes, units, errors, gradient)
    return sum_with_gradient(planes, errors, gradient)


@kernel
def _roughness(
    neighbors: Ints2, weights: Floats2, size: Static, values: Floats3, errors: Floats2, gradient: Floats3
) -> None:
    for site, group in qd.ndrange(values.shape[0], values.shape[1]):
        offset = qd.Vector([values[site, group, c] for c in range(4)])
        for k in qd.static(range(size)):
            offset = offset - weights[site, k] * qd.Vector([values[neighbors[site, k], group, c] for c in range(4)])
        errors[site, group] = offset.norm_sqr()
        for c in qd.static(range(4)):
            gradient[site, group, c] = 2 * offset[c]


def roughness(neighbors: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    """The sum of |value - weighted mean of its neighbours|², differentiable in the value but not in the mean.

    Args:
        neighbors, weights: [N, K] int32 and float32, contiguous.
        values: [N, C], with C a multiple of 4.
    """
    grouped = values.contiguous().view(len(values), -1, 4)
    errors, gradient = values.new_empty(grouped.shape[:2]), torch.empty_like(grouped)
    _roughness(neighbors, weights, neighbors.shape[1], grouped, errors, gradient)
    return sum_with_gradient(grouped, errors, gradient)
