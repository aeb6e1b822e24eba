"""How far the surface passes from points that it was not fitted to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class FieldAtPoints(Protocol):
    @property
    def value(self) -> Tensor: ...

    @property
    def slope(self) -> Tensor: ...


def leave_one_out(prediction: FieldAtPoints) -> Tensor:
    """The mean of log(1 + distance), where the distance of [B] points is estimated as value / slope.

    The value alone would reward a flat field, and the logarithm keeps a few points on thin parts from deciding.
    """
    slope = prediction.slope.clamp_min(0.1 * prediction.slope.detach().abs().median() + 1e-12)
    return (prediction.value / slope).abs().log1p().mean()
