"""What stereo found in one photo."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon.geometry import Camera


@dataclass(frozen=True, eq=False)
class DepthMap:
    """Images of the camera's size.

    Attributes:
        z_depth: [H, W] float32: 0 where it is in doubt, and infinite outside the mask.
        normal: [H, W, 3] float16 unit vectors in the camera's frame, towards the camera.
        rgb: [H, W, 3] uint8.
    """

    camera: Camera
    z_depth: Tensor
    normal: Tensor
    rgb: Tensor

    @classmethod
    def of_planes(cls, camera: Camera, planes: Tensor, is_known: Tensor, rgb: Tensor) -> Self:
        """From [3, H, W] planes, as `PatchMatcher` has them, and [H, W] which of them to keep."""
        x, y = map(planes.new_tensor, camera.ray_slopes())
        along_x, along_y = planes[1] * camera.focal[0], planes[2] * camera.focal[1]
        normal = -torch.stack([along_x, along_y, planes[0] - along_x * x - along_y * y[:, None]])
        unit = normal * normal.square().sum(0).clamp_min(1e-20).rsqrt()
        return cls(camera, is_known / planes[0].clamp_min(1e-4), unit.permute(1, 2, 0).half().contiguous(), rgb)

    @property
    def is_surface(self) -> Tensor:
        """[H, W]"""
        return self.z_depth.nan_to_num(posinf=0) > 0

    def sample(self, share: float) -> Tensor:
        """[N, 9] the points and normals, in the world, and the colours in 0..1, of a random share of the surface."""
        rows, columns = (self.is_surface & (torch.rand_like(self.z_depth) < share)).nonzero().T
        x, y = map(self.z_depth.new_tensor, self.camera.ray_slopes())
        rays, rotation = (
            torch.stack([x[columns], y[rows], x.new_ones(len(rows))], 1),
            x.new_tensor(self.camera.rotation),
        )
        points = x.new_tensor(self.camera.center) + self.z_depth[rows, columns, None] * rays @ rotation
        return torch.cat([points, self.normal[rows, columns].float() @ rotation, self.rgb[rows, columns] / 255], dim=1)
