"""An entry of the config's `loss` group."""

import inspect
from typing import Any, Self

from pydantic import ImportString, model_validator

from recon.schedule import Fraction, Schedule, value_at
from recon.settings import Settings


class LossTerm(Settings):
    """A function from what a model predicts to a scalar, or to None at a step where it does not apply.

    Attributes:
        weight: One number, or several that are interpolated over the whole run. While it is 0, the term costs nothing.
        start, stop: The part of the run in which the term counts.
        options: Keyword arguments of the function.
    """

    function: ImportString
    weight: Schedule
    start: Fraction = 0.0
    stop: Fraction = 1.0
    options: dict[str, Any] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        try:
            inspect.signature(self.function).bind(None, **self.options)
        except TypeError as error:
            raise ValueError(f"The loss {self.function!r} cannot take the options {self.options}: {error}.") from None
        return self

    @property
    def is_used(self) -> bool:
        return any(self.weight) and self.start < self.stop

    def weight_at(self, progress: float) -> float:
        return value_at(self.weight, progress) if self.start <= progress < self.stop else 0.0
