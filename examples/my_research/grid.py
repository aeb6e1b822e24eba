"""A dense grid of densities and colours, rendered in plain torch."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import grid_sample, softplus

from cuda_ops.blending import Hits, blend, composite
from recon.geometry import Camera, PhotoScene
from recon.geometry.render import Render
from recon.hardware import MemoryBudget
from recon.representations.photo_model import PhotoModel
from recon.training.photo_method import PhotoMethod

_REACH = 0.87  # In the working frame, the scene's bounds lie within this distance of the origin.


class Grid(PhotoModel):
    """[1, S, S, S] raw densities and [3, S, S, S] raw colours, by z, y and x, over the working frame's unit cube."""

    def __init__(self, scene: PhotoScene, side: int) -> None:
        super().__init__(scene)
        self.densities = nn.Parameter(torch.zeros(1, side, side, side))
        self.colors = nn.Parameter(torch.zeros(3, side, side, side))

    def sample(self, values: Tensor, points: Tensor) -> Tensor:
        """[N, C] of a [C, S, S, S] grid at [N, 3] points."""
        return grid_sample(values[None], 2 * points[None, None, None], align_corners=False).flatten(2)[0].T

    def density(self, points: Tensor) -> Tensor:
        """[N] the optical depth of a unit length."""
        return 100 * softplus(self.sample(self.densities, points)[:, 0] - 6)  # At first, a thin fog.

    def render(self, camera: Camera, view_index: int | None = None) -> Render:
        tensor, side = self.colors.new_tensor, self.colors.shape[1]
        center, rays = tensor(camera.center), tensor(camera.ray_directions()).view(-1, 1, 3)
        step = 1 / side
        depths = torch.arange(-_REACH, _REACH, step, device=center.device) + float(-camera.center @ camera.rotation[2])
        points = center + rays * depths[:, None]

        # A hit is a stretch of a ray, and here also a cell of its own. Hits go pixel by pixel, front to back.
        is_hit = (points.abs().amax(dim=2) < 0.5) & (depths > 0)
        pixels, samples = is_hit.nonzero().T
        starts = nn.functional.pad(is_hit.sum(dim=1).cumsum(0), (1, 0)).int()
        cells, points, depths = torch.arange(len(pixels), device=center.device), points[is_hit], depths[samples]
        hits = Hits(camera.size, starts, cells, cells.int(), depths - step / 2, depths + step / 2)

        opacities = 1 - torch.exp(-self.density(points) * step * rays[pixels, 0].norm(dim=1))
        weights, transmittance = composite(hits, opacities)
        color = blend(hits, weights, self.sample(self.colors, points).sigmoid())
        z_depth = blend(hits, weights, depths[:, None])[..., 0] / (1 - transmittance).clamp_min(0.5)
        slopes = torch.stack(torch.gradient(self.densities[0].detach())[::-1])
        return Render(
            camera, color, transmittance, z_depth * (transmittance < 0.5), hits, weights, -self.sample(slopes, points)
        )


class GridMethod(PhotoMethod):
    """The settings of `model=grid`."""

    side: int = Field(ge=4, le=256)

    def build(self, scene: PhotoScene, device: torch.device, budget: MemoryBudget) -> Grid:
        return Grid(scene, self.side).to(device)

    def field(self, representation: Any, frame: Any, settings: Any, budget: Any) -> Any:  # Optional, for `query`.
        return lambda points: {"density": representation.density(points) * frame.scale}
