"""Patches: small kernel ridge regressions, each fitted to a few oriented points, and their blend.

A point p with normal n gives two sites p ± offset * n with targets ± offset. A patch keeps its sites relative to
its centre and in units of its bandwidth, sixteen to a vector.
"""

import math
from dataclasses import dataclass
from enum import Enum

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.lanes import decay, total
from cuda_ops.runtime import Floats, Floats2, Ints2, Static, Value, Wides, backend, simd_kernel


class Kernel(Enum):  # Quadrants cannot cache a kernel that takes a string.
    MATERN12, MATERN32, MATERN52, GAUSSIAN, ARCCOS = range(5)


@qd.func
def covariance(kernel: Static, x: Value, y: Value, z: Value, at: Value) -> Value:
    """The kernel between sixteen sites (x, y, z) and one point, at a bandwidth of 1."""
    dx, dy, dz = x - at[0], y - at[1], z - at[2]
    squared = dx * dx + dy * dy + dz * dz
    value = squared
    if qd.static(kernel == Kernel.MATERN12):
        value = decay(qd.sqrt(squared))
    elif qd.static(kernel == Kernel.MATERN32):
        r = qd.sqrt(3 * squared)
        value = (1 + r) * decay(r)
    elif qd.static(kernel == Kernel.MATERN52):
        r = qd.sqrt(5 * squared)
        value = (1 + r + r * r / 3) * decay(r)
    elif qd.static(kernel == Kernel.GAUSSIAN):
        value = decay(squared / 2)
    else:
        qd.static_assert(kernel == Kernel.ARCCOS)
        # |u||w| sin and |u||w| cos of the angle between u = (site, 1) and w = (at, 1). The first is built from
        # differences, since arccos is inexact for close points.
        cx, cy, cz = dy * at[2] - dz * at[1], dz * at[0] - dx * at[2], dx * at[1] - dy * at[0]
        sine = qd.sqrt(squared + cx * cx + cy * cy + cz * cz)
        cosine = 1 + x * at[0] + y * at[1] + z * at[2]
        angle = qd.Vector([qd.atan2(sine[lane], cosine[lane]) for lane in range(16)])
        value = (sine + 2 * (math.pi - angle) * cosine) / (2 * math.pi)
    return value


@simd_kernel
def _solve(
    kernel: Static,
    points: Floats2,
    normals: Floats2,
    weights: Floats,
    neighbors: Ints2,
    frames: Floats2,
    parameters: Floats2,
    num_workers: qd.i32,
    block_dim: Static,
    scratch: Wides,
    sites: Wides,
) -> None:
    qd.loop_config(block_dim=block_dim)
    for worker in range(num_workers):
        n = 2 * neighbors.shape[1]
        blocks = (n + 15) >> 4
        lanes = qd.Vector([float(lane) for lane in range(16)])
        # Column j of the Cholesky factor, without its diagonal, starts at `factor + j * blocks`.
        inverse_pivots = worker * (n + 1) * blocks
        factor = inverse_pivots + blocks
        patch = worker
        while patch < neighbors.shape[0]:
            xs = patch * 4 * blocks
            ys, zs, alphas = xs + blocks, xs + 2 * blocks, xs + 3 * blocks
            scale, offset = frames[patch, 3], parameters[patch, 0]
            for j in range(16 * blocks):
                point = neighbors[patch, qd.min(j, n - 1) >> 1]
                signed = offset * (1 - 2 * (j & 1))
                for axis in qd.static(range(3)):
                    site = points[point, axis] - frames[patch, axis] + signed * normals[point, axis]
                    sites[xs + axis * blocks + (j >> 4)][j & 15] = site * scale
                sites[alphas + (j >> 4)][j & 15] = qd.select(j < n, signed, 0.0)

            for j in range(n):  # Builds, factors and forward-substitutes one column at a time.
                own, lane = j >> 4, j & 15
                at = [sites[xs + own][lane], sites[ys + own][lane], sites[zs + own][lane]]
                position_ridge = parameters[patch, 1] / (2 * weights[neighbors[patch, j >> 1]])
                normal_ridge = parameters[patch, 2] / 2
                inverse_pivot, solved = 0.0, 0.0
                for block in range(own, blocks):
                    column = covariance(kernel, sites[xs + block], sites[ys + block], sites[zs + block], at)
                    explained = lanes * 0
                    for m in range(j):
                        earlier = factor + m * blocks
                        explained = explained + scratch[earlier + block] * scratch[earlier + own][lane]
                    column, rows = column - explained, lanes + 16 * block
                    if block == own:
                        pivot = column[lane] + position_ridge + normal_ridge
                        # A site that the earlier ones explain to rounding, such as a repeat, is left out.
                        inverse_pivot = qd.select(pivot > 5e-7, qd.rsqrt(qd.max(pivot, 5e-7)), 0.0)
                        solved = sites[alphas + own][lane] * inverse_pivot
                        scratch[inverse_pivots + own][lane] = inverse_pivot
                        column = qd.select(rows == (j ^ 1), column + (position_ridge - normal_ridge), column)
                    column = qd.select(rows > j, qd.select(rows < n, column * inverse_pivot, 0.0), 0.0)
                    scratch[factor + j * blocks + block] = column
                    sites[alphas + block] = qd.select(rows == j, solved, sites[alphas + block] - column * solved)

            for step in range(n):
                j = n - 1 - step
                own, lane = j >> 4, j & 15
                known = lanes * 0
                for block in range(own, blocks):
                    known = known + scratch[factor + j * blocks + block] * sites[alphas + block]
                alpha = (sites[alphas + own] - total(known)) * scratch[inverse_pivots + own][lane]
                sites[alphas + own] = qd.select(lanes == lane, alpha, sites[alphas + own])
            patch += num_workers


@simd_kernel
def _blend(
    kernel: Static,
    frames: Floats2,
    sites: Wides,
    blocks: qd.i32,
    queries: Floats2,
    members: Ints2,
    distances: Floats2,
    attributes: Floats,
    values: Floats,
    blended_attributes: Floats,
) -> None:
    for q in range(queries.shape[0]):
        count = distances.shape[1] - 1
        blended, attribute, weight_sum = qd.Vector([0.0] * 16), 0.0, 0.0
        for slot in range(count):
            patch = members[q, slot]
            weight = (1 - distances[q, slot] / qd.max(distances[q, count], 1e-30)) ** 2 + 1e-12
            at = [(queries[q, axis] - frames[patch, axis]) * frames[patch, 3] for axis in range(3)]
            for xs in range(patch * 4 * blocks, (patch * 4 + 1) * blocks):
                to_sites = covariance(kernel, sites[xs], sites[xs + blocks], sites[xs + 2 * blocks], at)
                blended = blended + weight * to_sites * sites[xs + 3 * blocks]
            attribute += weight * attributes[patch]
            weight_sum += weight
        values[q], blended_attributes[q] = total(blended) / weight_sum, attribute / weight_sum


@dataclass(frozen=True)
class Patches:
    """Solved patches.

    Attributes:
        kernel: matern12, matern32, matern52, gaussian or arccos.
        frames: [P, 4] each centre and the inverse of its bandwidth.
        sites: [P, 4, B, 16] the x, y, z and coefficient of each site.
    """

    kernel: str
    frames: Tensor
    sites: Tensor

    def blend(self, queries: Tensor, members: Tensor, distances: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted mean of a few patches at each query. It is continuous if they are the nearest ones.

        Args:
            queries: [Q, 3] float32.
            members: [Q, M or more] int32 patches, of which the first M count.
            distances: [Q, M + 1] the distance to each, then the distance at which the weight falls to zero.
            attributes: [P] any number of each patch, to blend with the same weights.

        Returns:
            [Q] values, positive on the side that the normals point to, and [Q] attributes.
        """
        results = queries.new_empty(len(queries)), queries.new_empty(len(queries))
        if len(queries):
            patches = (self.frames, self.sites.view(-1, 16), self.sites.shape[2])
            inputs = (tensor.contiguous() for tensor in (queries, members, distances, attributes))
            _blend(Kernel[self.kernel.upper()], *patches, *inputs, *results)
        return results


def patch_bytes(k: int) -> int:
    """The memory that a solved patch of k points takes."""
    return 4 * 64 * math.ceil(k / 8) + 16


def solve_patches(
    kernel: str,
    points: Tensor,
    normals: Tensor,
    weights: Tensor,
    neighbors: Tensor,
    centers: Tensor,
    *,
    bandwidth: Tensor,
    offset: Tensor,
    position_ridge: Tensor,
    normal_ridge: Tensor,
    scratch_bytes: int = 2**28,
) -> Patches:
    """Fit patches in one fused pass; no kernel matrix is stored. Not differentiable.

    Args:
        kernel: See `Patches`.
        points, normals: [N, 3] float32.
        weights: [N] positive. A point's position ridge is divided by its weight.
        neighbors: [P, K] int32, the points of each patch; P > 0.
        centers: [P, 3] a place near each patch's points.
        bandwidth, offset: [P] lengths, in the units of the points.
        position_ridge, normal_ridge: [P] the ridge on the sum and on the difference of a point's two sites.
            When both are ρ, the system is K + ρI.
        scratch_bytes: Limits how many patches are solved at once.
    """
    num_patches, k = neighbors.shape
    blocks = math.ceil(k / 8)
    if num_patches * 64 * blocks >= 2**31:
        raise ValueError(f"{num_patches} patches of {k} points overflow 32-bit indices")
    on_cpu = backend(points.device) == "cpu"
    vectors_per_worker = (2 * k + 1) * blocks
    num_workers = 4 * torch.get_num_threads() if on_cpu else scratch_bytes // (64 * vectors_per_worker)
    num_workers = max(1, min(num_workers, num_patches))
    frames = torch.cat([centers, 1 / bandwidth[:, None]], dim=1)
    parameters = torch.stack([offset, position_ridge, normal_ridge], dim=1)
    sites = points.new_empty(num_patches, 4, blocks, 16)
    inputs = (tensor.contiguous() for tensor in (points, normals, weights, neighbors, frames, parameters))
    scratch = points.new_empty(num_workers * vectors_per_worker, 16)
    _solve(Kernel[kernel.upper()], *inputs, num_workers, 1 if on_cpu else 32, scratch, sites.view(-1, 16))
    return Patches(kernel, frames, sites)
