"""The leaves of a sparse octree as one camera sees them: where they fall, in which order, and what they hold.

The rasterizer reads each leaf in view from one row of 16 floats:

    0-2    its low corner, from the camera
    3      its edge
    4-11   its raw field: the factors of 1, x, y, z, xy, xz, yz and xyz, where each coordinate spans -1/2 to 1/2
    12-14  its colour
    15     its level
"""

from dataclasses import dataclass
from typing import Any

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.binning import TileLists, bin_cells, store_tiles
from cuda_ops.pinhole import camera_center, to_camera_axes
from cuda_ops.runtime import Array, Floats, Floats2, Floats3, Ints2, Longs, Static, Value, kernel
from cuda_ops.scattering import add_to, item_of, plan_scatter, sum_copies
from cuda_ops.sparse_grid import corner_offset
from cuda_ops.spherical_harmonics import harmonics

MAX_LEVEL = 16  # Kernels spell it out, as they cannot capture it.


@dataclass(frozen=True, eq=False)
class Octree:
    """N leaves that do not overlap, in a cube about the origin.

    Attributes:
        root_edge: That of the cube.
        leaves: [N, 4] int32: the x, y and z of each low corner, in steps of the finest level, and the level.
        corners: [N, 8] int32 rows of the shared corner values. Corner 4x + 2y + z is at the low corner + (x, y, z).
    """

    root_edge: float
    leaves: Tensor
    corners: Tensor


@dataclass(frozen=True, eq=False)
class LeavesInView:
    """The M leaves that may show in an image.

    Attributes:
        camera: From `pack_camera`.
        size: (width, height) of the image.
        near: The z-depth at which rays start.
        indices: [M] int64, ascending.
        lists: Each tile's rows of `indices`, front to back for every ray.
    """

    camera: Tensor
    size: tuple[int, int]
    near: float
    indices: Tensor
    lists: TileLists


@qd.func
def _box(leaves: Array, leaf: qd.i32, root_edge: qd.f32, camera: Array) -> Value:
    """A leaf's low corner from the camera, and its edge."""
    step = root_edge / 65536
    low = qd.Vector([qd.f32(leaves[leaf, axis] - 32768) for axis in range(3)]) * step - camera_center(camera)
    return low, qd.f32(65536 >> leaves[leaf, 3]) * step


@kernel
def _project(
    leaves: Ints2, root_edge: qd.f32, camera: Floats, width: qd.f32, height: qd.f32, near: qd.f32, spans: Ints2
) -> None:
    for leaf in range(leaves.shape[0]):
        low, edge = _box(leaves, leaf, root_edge, camera)
        center = to_camera_axes(camera, low + 0.5 * edge)
        focal, principal = qd.math.vec2(camera[12], camera[13]), qd.math.vec2(camera[14], camera[15])
        size, radius = qd.math.vec2(width, height), 0.8661 * edge
        # The ball around the leaf against the four sides of the frustum.
        slope = (0.5 * size - principal) / focal
        half = 0.5 * size / focal
        excess = qd.abs(center.xy - slope * center.z) - half * center.z - radius * (1 + half + qd.abs(slope))
        if excess.max() < 0 and center.z + radius > near:
            lower, upper, nearest, farthest = qd.math.vec2(1e30), qd.math.vec2(-1e30), 1e30, -1e30
            for corner in qd.static(range(8)):
                point = center + edge * to_camera_axes(camera, corner_offset(corner) - 0.5)
                pixel = point.xy * (1 / qd.max(point.z, near))
                lower, upper = qd.min(lower, pixel), qd.max(upper, pixel)
                nearest, farthest = qd.min(nearest, point.z), qd.max(farthest, point.z)
            if nearest < near:  # The corners no longer bound what the near plane leaves, but the ball does.
                lower = qd.min((center.xy - radius) / near, (center.xy - radius) / (center.z + radius))
                upper = qd.max((center.xy + radius) / near, (center.xy + radius) / (center.z + radius))
            if farthest > near:
                store_tiles(lower * focal + principal, upper * focal + principal, size, leaf, spans)


@qd.func
def _spread(byte: qd.i32) -> qd.i32:
    """Bit k of eight moves to bit 3k."""
    bits = (byte | byte << 8) & 0x00F00F
    bits = (bits | bits << 4) & 0x0C30C3
    return (bits | bits << 2) & 0x249249


@kernel
def _order_keys(leaves: Ints2, indices: Longs, root_edge: qd.f32, camera: Floats, keys: Longs) -> None:
    """Morton codes in which each digit is XORed with the camera's octant about the node that the digit divides.

    Along a ray from the camera, each bit of such a digit can only go from 0 to 1. So of two leaves on one ray the
    nearer has the lower key, whatever the ray's direction.
    """
    for i in range(indices.shape[0]):
        high, low = 0, 0
        for axis in qd.static(range(3)):
            own = leaves[qd.i32(indices[i]), axis]
            eye = qd.i32(qd.math.clamp(qd.floor(camera[9 + axis] / root_edge * 65536) + 32768, 0.0, 65535.0))
            parted = own ^ eye  # Becomes all ones from the first level at which leaf and camera part.
            for shift in qd.static((1, 2, 4, 8)):
                parted |= parted >> shift
            bits = qd.select(own > eye, own, ~own) & parted
            high, low = high << 1 | _spread(bits >> 8), low << 1 | _spread(bits & 255)
        keys[i] = qd.i64(high) << 24 | qd.i64(low)


def tile_spans(leaves: Tensor, root_edge: float, camera: Tensor, size: tuple[int, int], near: float) -> Tensor:
    """[N, 4] int32, the tiles that [N, 4] leaves may cover, as `bin_cells` takes them. Zeros if out of view."""
    spans = torch.zeros_like(leaves)
    if len(leaves):
        _project(leaves, root_edge, camera, *map(float, size), near, spans)
    return spans


def leaves_in_view(
    octree: Octree, camera: Tensor, size: tuple[int, int], near: float, kept: Tensor | None = None
) -> LeavesInView:
    """Sort the leaves into tiles. An [N] mask `kept` leaves the others out."""
    spans = tile_spans(octree.leaves, octree.root_edge, camera, size, near)
    indices = (spans[:, 2] if kept is None else spans[:, 2] * kept).nonzero()[:, 0]
    keys = torch.empty_like(indices)
    if len(indices):
        _order_keys(octree.leaves, indices, octree.root_edge, camera, keys)
    return LeavesInView(camera, size, near, indices, bin_cells(spans.index_select(0, indices), keys, size))


@qd.func
def _butterflies(values: Value, transposed: Static) -> Value:
    """From eight corner values to the factors of 1, z, y, yz, x, xz, xy and xyz; or the transpose of that map."""
    result = values
    for axis in qd.static((1, 2, 4)):
        for corner in qd.static(range(8)):
            if qd.static(corner & axis == 0):
                a, b = result[corner], result[corner + axis]
                if qd.static(transposed):
                    result[corner], result[corner + axis] = 0.5 * a - b, 0.5 * a + b
                else:
                    result[corner], result[corner + axis] = 0.5 * (a + b), b - a
    return result


@qd.func
def _basis(low: qd.math.vec3, edge: qd.f32) -> Value:
    way = (low + 0.5 * edge).normalized(1e-30)
    return harmonics(way.x, way.y, way.z)


@kernel
def _shade(
    leaves: Ints2,
    corners: Ints2,
    indices: Longs,
    root_edge: qd.f32,
    camera: Floats,
    num_harmonics: Static,
    densities: Floats,
    colors: Floats2,
    view_colors: Floats3,
    rows: Floats2,
) -> None:
    for i in range(indices.shape[0]):
        leaf = qd.i32(indices[i])
        low, edge = _box(leaves, leaf, root_edge, camera)
        basis = _basis(low, edge)
        factors = _butterflies(qd.Vector([densities[corners[leaf, corner]] for corner in range(8)]), False)
        for k in qd.static(range(8)):
            rows[i, 4 + k] = factors[qd.static((0, 4, 2, 1, 6, 5, 3, 7)[k])]
        for c in qd.static(range(3)):
            color = 0.5 + colors[leaf, c] * basis[0]
            for k in qd.static(range(num_harmonics)):
                color = color + view_colors[leaf, k, c] * basis[1 + k]
            rows[i, c], rows[i, 12 + c] = low[c], qd.max(color, 0.0)
        rows[i, 3], rows[i, 15] = edge, qd.f32(leaves[leaf, 3])


@kernel
def _shade_backward(
    corners: Ints2,
    indices: Longs,
    num_harmonics: Static,
    rows: Floats2,
    grad_rows: Floats2,
    grad_colors: Floats2,
    grad_view_colors: Floats3,
    copies: Floats2,
    threads: qd.i32,
    turns: qd.i32,
    has_copy: Static,
) -> None:
    qd.loop_config(block_dim=1 if has_copy else 128)
    for thread in range(threads):
        for turn in range(turns):
            i = item_of(thread, turn, threads, has_copy)
            if i < indices.shape[0]:
                leaf = qd.i32(indices[i])
                by_corner = _butterflies(qd.Vector([grad_rows[i, 4 + k] for k in (0, 3, 2, 6, 1, 5, 4, 7)]), True)
                for corner in qd.static(range(8)):
                    add_to(copies, thread, corners[leaf, corner], by_corner[corner], has_copy)
                basis = _basis(qd.math.vec3(rows[i, 0], rows[i, 1], rows[i, 2]), rows[i, 3])
                for c in qd.static(range(3)):
                    by_color = qd.select(rows[i, 12 + c] > 0, grad_rows[i, 12 + c], 0.0)
                    grad_colors[leaf, c] = by_color * basis[0]
                    for k in qd.static(range(num_harmonics)):
                        grad_view_colors[leaf, k, c] = by_color * basis[1 + k]


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, octree: Octree, view: LeavesInView, num_harmonics: int, *parameters: Tensor) -> Tensor:
        rows = parameters[0].new_empty(len(view.indices), 16)
        if len(rows):
            layout = octree.leaves, octree.corners, view.indices, octree.root_edge, view.camera
            _shade(*layout, num_harmonics, *parameters, rows)
        ctx.layout = octree.corners, view.indices, num_harmonics
        ctx.save_for_backward(rows, *parameters)
        return rows

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor) -> tuple[Tensor | None, ...]:
        rows, densities, *colors = ctx.saved_tensors
        plan, by_colors = plan_scatter(len(rows), densities), [torch.zeros_like(tensor) for tensor in colors]
        if len(rows):
            _shade_backward(*ctx.layout, rows, grad_rows.contiguous(), *by_colors, *plan)
        return None, None, None, sum_copies(plan[0], densities), *by_colors


def shade_leaves(
    octree: Octree, view: LeavesInView, densities: Tensor, colors: Tensor, view_colors: Tensor, degree: int
) -> Tensor:
    """[M, 16] the rows of the leaves in view. Their fields and colours are differentiable.

    Args:
        densities: [C] raw values at the shared corners.
        colors: [N, 3] factors of the constant spherical harmonic. 0 is mid grey.
        view_colors: [N, B, 3] factors of the others, of which those up to `degree` are used.
    """
    num_harmonics = (degree + 1) ** 2 - 1
    if num_harmonics > view_colors.shape[1]:
        raise ValueError(f"Degree {degree} needs {num_harmonics} view colours, got {list(view_colors.shape)}")
    if not num_harmonics:  # Spares the optimiser a gradient of zeros.
        view_colors = colors.new_empty(1, 1, 3)
    return _Shade.apply(octree, view, num_harmonics, densities, colors, view_colors)
