"""What the losses of a photo model are given at each step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from recon.geometry.render import Render


@dataclass(frozen=True, eq=False)
class ComparedView:
    """A render beside its photo, both at the size of the render's camera.

    Attributes:
        index: Into the scene's `views`.
        rgb: [H, W, 3] float32 in 0..1.
        mask: [H, W] float32, how much of each pixel the object covers. None if the scene has no masks.
    """

    index: int
    render: Render
    rgb: Tensor
    mask: Tensor | None

    @cached_property
    def gray(self) -> Tensor:
        """[H, W] the photo's brightness, black outside the mask."""
        gray = self.rgb @ self.rgb.new_full((3,), 1 / 3)
        return gray if self.mask is None else gray * self.mask


@dataclass(frozen=True, eq=False)
class PhotoPrediction:
    """One step's renders.

    A term on images is a sum over the pixels of `views`, divided by `num_pixels`.

    Attributes:
        pairs: Each of `views` that has one, with a nearby view to compare it with.
        field: The representation's own state, for its regularisers.
    """

    views: tuple[ComparedView, ...]
    pairs: tuple[tuple[ComparedView, ComparedView], ...]
    field: Any

    @property
    def num_pixels(self) -> int:
        return sum(view.render.transmittance.numel() for view in self.views)
