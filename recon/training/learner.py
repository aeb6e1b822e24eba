"""What all Lightning modules share."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from recon.errors import ReconError
from recon.losses.term import LossTerm


class Learner(LightningModule):
    """Trains a representation with one optimiser, so that `global_step` counts steps, on a sum of named losses."""

    def __init__(self, representation: torch.nn.Module, losses: dict[str, LossTerm]) -> None:
        super().__init__()
        self.representation = representation
        self.losses = {name: term for name, term in losses.items() if term.weight > 0}
        if not self.losses:
            raise ReconError("There is nothing to learn from: every loss has the weight 0. Raise one.")

    def total_loss(self, prediction: Any) -> Tensor:
        """The weighted sum of the losses, each of which is logged unweighted."""
        values = {name: term.function(prediction) for name, term in self.losses.items()}
        total = torch.stack([self.losses[name].weight * value for name, value in values.items()]).sum()
        self.log_dict({f"loss/{name}": value for name, value in (values | {"total": total}).items()})
        return total
