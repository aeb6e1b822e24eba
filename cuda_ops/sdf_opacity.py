"""The opacity of hits, and the depth of the surface, where each cell holds a linear SDF."""

from typing import Any

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.blending import Hits
from cuda_ops.pinhole import camera_center, numbered_ray
from cuda_ops.runtime import Array, Floats, Floats2, Ints, Value, kernel
from cuda_ops.voronoi_rays import opacity_ends

MIN_COSINE = 0.05  # The depth of a more grazing ray would get an unbounded gradient, so it gets none.


@qd.func
def _line(sites: Array, planes: Array, camera: Array, cell: qd.i32, ray: qd.math.vec3) -> Value:
    """The site from the camera, the SDF's gradient, and the SDF along the ray as a value at 0 and a slope."""
    site = qd.Vector([sites[cell, axis] for axis in range(3)]) - camera_center(camera)
    normal = qd.Vector([planes[cell, axis] for axis in range(3)])
    return site, normal, planes[cell, 3] - normal.dot(site), normal.dot(ray)


@kernel
def _opacities(
    starts: Ints,
    cells: Ints,
    entries: Floats,
    exits: Floats,
    sites: Floats2,
    planes: Floats2,
    camera: Floats,
    width: qd.i32,
    sharpness: qd.f32,
    reciprocal: qd.i32,
    min_cosine: qd.f32,
    opacities: Floats,
    slopes: Floats2,
    z_depth: Floats,
    crossings: Ints,
) -> None:
    for pixel in range(z_depth.shape[0]):
        depth, crossing = 0.0, -1
        if starts[pixel] < starts[pixel + 1]:
            ray = numbered_ray(camera, pixel, width)
            for hit in range(starts[pixel], starts[pixel + 1]):
                _, normal, value, slope = _line(sites, planes, camera, cells[hit], ray)
                near, far = value + entries[hit] * slope, value + exits[hit] * slope
                low, high = opacity_ends(near, far, reciprocal)
                solid = qd.exp(qd.min(-sharpness * qd.math.vec2(low, high), 60.0))
                passed = (1 + solid[1]) / (1 + solid[0])
                opacities[hit] = 1 - passed
                # The opacity's derivatives in the SDF at the entry and at the exit.
                at_low, at_high = sharpness * passed * solid / (1 + solid)
                is_rising = far > near
                slopes[hit, 0] = qd.select(is_rising, -at_low * reciprocal, at_high)
                slopes[hit, 1] = qd.select(is_rising, at_high * reciprocal, -at_low)
                if depth == 0 and far <= 0 and slope < 0:
                    # The SDF may jump across zero between two cells. Then the plane counts a little way back.
                    root, earliest = -value / slope, qd.max(entries[hit] - 2 / sharpness, 0.5 * entries[hit])
                    depth = qd.max(root, earliest)
                    if root > earliest and slope * slope > min_cosine**2 * normal.norm_sqr() * ray.norm_sqr():
                        crossing = hit
        z_depth[pixel], crossings[pixel] = depth, crossing


@kernel
def _opacities_backward(
    starts: Ints,
    cells: Ints,
    entries: Floats,
    exits: Floats,
    sites: Floats2,
    planes: Floats2,
    camera: Floats,
    slopes: Floats2,
    z_depth: Floats,
    crossings: Ints,
    width: qd.i32,
    grad_opacities: Floats,
    grad_depth: Floats,
    grad_planes: Floats2,
) -> None:
    for pixel in range(z_depth.shape[0]):
        if starts[pixel] < starts[pixel + 1]:
            ray = numbered_ray(camera, pixel, width)
            for hit in range(starts[pixel], starts[pixel + 1]):
                cell = cells[hit]
                site, _, _, slope = _line(sites, planes, camera, cell, ray)
                at_entry, at_exit = grad_opacities[hit] * slopes[hit, 0], grad_opacities[hit] * slopes[hit, 1]
                grad_value = at_entry + at_exit
                grad_normal = at_entry * (entries[hit] * ray - site) + at_exit * (exits[hit] * ray - site)
                if hit == crossings[pixel]:
                    at_root = -grad_depth[pixel] / slope
                    grad_value, grad_normal = (
                        grad_value + at_root,
                        grad_normal + at_root * (z_depth[pixel] * ray - site),
                    )
                for axis in qd.static(range(3)):
                    qd.atomic_add(grad_planes[cell, axis], grad_normal[axis])
                qd.atomic_add(grad_planes[cell, 3], grad_value)


class _Opacities(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, planes: Tensor, hits: Hits, sites: Tensor, camera: Tensor, sharpness: float, reciprocal: bool
    ) -> tuple[Tensor, Tensor]:
        inputs = (hits.starts, hits.cells, hits.entries, hits.exits, sites, planes, camera)
        opacities, slopes = torch.empty_like(hits.entries), planes.new_empty(len(hits.cells), 2)
        z_depth, crossings = planes.new_empty(len(hits.starts) - 1), hits.starts.new_empty(len(hits.starts) - 1)
        ctx.width = hits.size[0]
        _opacities(*inputs, ctx.width, sharpness, reciprocal, MIN_COSINE, opacities, slopes, z_depth, crossings)
        ctx.save_for_backward(*inputs, slopes, z_depth, crossings)
        return opacities, z_depth

    @staticmethod
    def backward(ctx: Any, grad_opacities: Tensor, grad_depth: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grad_planes = torch.zeros_like(saved[5])
        _opacities_backward(*saved, ctx.width, grad_opacities.contiguous(), grad_depth.contiguous(), grad_planes)
        return grad_planes, None, None, None, None, None


def sdf_opacities(
    hits: Hits, sites: Tensor, planes: Tensor, camera: Tensor, sharpness: float, reciprocal: bool
) -> tuple[Tensor, Tensor]:
    """NeuS's opacity in closed form (CVTSplat, eq. 34), and the first zero crossing (eq. 48).

    Args:
        sites: [M, 3] of the cells that were met.
        planes: [M, 4] the SDF's gradient in each, and its value at the site. The results are differentiable in them.
        camera: From `pack_camera`.
        sharpness: The inverse of the surface's thickness.
        reciprocal: Rays also lose light as they leave the surface. That widens silhouettes by 0.9 / sharpness.

    Returns:
        [K] opacities, and [H, W] z-depths that are 0 where a ray does not cross.
    """
    opacities, z_depth = _Opacities.apply(planes.contiguous(), hits, sites.contiguous(), camera, sharpness, reciprocal)
    return opacities, z_depth.view(hits.size[::-1])
