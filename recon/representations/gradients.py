"""Changing a gradient without changing the value."""

from torch import Tensor


def scale_gradient(values: Tensor, gains: Tensor) -> Tensor:
    """The same values, whose gradient is multiplied by `gains` on its way back."""
    alias = values.view_as(values)
    if alias.requires_grad:
        alias.register_hook(lambda gradient: gradient * gains)
    return alias
