"""An entry of the config's `loss` group."""

from pydantic import ImportString, NonNegativeFloat

from recon.settings import Settings


class LossTerm(Settings):
    """A function from what a model predicts to a scalar, and its weight. A weight of 0 removes its cost."""

    function: ImportString
    weight: NonNegativeFloat
