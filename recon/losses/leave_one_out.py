"""How well a field agrees with points and occupancies that it was not fitted to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class FieldAtTargets(Protocol):
    """See `recon.training.field_exercises.Prediction`."""

    @property
    def distance(self) -> Tensor: ...

    @property
    def direction(self) -> Tensor: ...

    @property
    def normal(self) -> Tensor: ...

    @property
    def noise(self) -> Tensor: ...

    @property
    def probe_distance(self) -> Tensor: ...

    @property
    def is_inside(self) -> Tensor: ...


def leave_one_out(prediction: FieldAtTargets) -> Tensor:
    """The mean of log(1 + distance) over [B] points. The logarithm keeps a few points on thin parts from deciding.

    Within the points' noise the distance counts squared, which averages that noise out fastest.
    """
    softening = prediction.noise + 1e-4
    return (prediction.distance.hypot(softening) - softening).log1p().mean()


def normal_agreement(prediction: FieldAtTargets) -> Tensor:
    """The mean of 1 - cos between the field's gradients and the [B] points' normals."""
    return (1 - (prediction.direction * prediction.normal).sum(-1)).mean()


def occupancy(prediction: FieldAtTargets, softness: float = 0.1) -> Tensor | None:
    """The cross-entropy of the sides of [M] probes, where a distance of `softness` spacings is a logit of 1."""
    from torch.nn.functional import binary_cross_entropy_with_logits

    if not len(prediction.is_inside):
        return None
    logits = -prediction.probe_distance.tanh() / softness  # Bounded, as a first-order distance can be anything.
    return binary_cross_entropy_with_logits(logits, prediction.is_inside.to(logits.dtype))
