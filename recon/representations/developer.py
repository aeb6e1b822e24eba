"""What lies between a scene's radiance and its photos."""

import torch
from torch import Tensor, nn

from cuda_ops.developing import develop

_NUM_SEGMENTS = 8


class Developer(nn.Module):
    """A background at infinity, tone mapping, and a rising colour curve for each photo and channel.

    Attributes:
        environment: [S, S, 3] the logarithm of the background's radiance.
        response: [3, 8] the logarithms of the rises of a curve's segments, up to a common factor.
        curves: [V, 3, 8] what each photo adds to those.
        headroom: Where the curves end. Above 1, a finite radiance saturates, as it does in a camera.
    """

    def __init__(self, num_views: int, environment_side: int, headroom: float) -> None:
        super().__init__()
        self.headroom = headroom
        self.environment = nn.Parameter(torch.zeros(environment_side, environment_side, 3))
        self.response = nn.Parameter(torch.zeros(3, _NUM_SEGMENTS))
        self.curves = nn.Parameter(torch.zeros(num_views, 3, _NUM_SEGMENTS))

    def forward(self, radiance: Tensor, transmittance: Tensor, camera: Tensor, view_index: int | None) -> Tensor:
        """[H, W, 3] colours in 0..1, by one photo's curves or by their mean. See `develop`."""
        chosen = self.curves if view_index is None else self.curves[view_index, None]
        curves = nn.functional.pad((self.response + chosen).softmax(-1).mean(0).cumsum(-1) * self.headroom, (1, 0))
        return develop(radiance, transmittance, self.environment.exp(), curves, camera)
