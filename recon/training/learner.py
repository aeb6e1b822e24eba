"""What all Lightning modules share."""

from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import Tensor

from recon.errors import ReconError
from recon.losses.term import LossTerm


class Learner(LightningModule):
    """Trains a representation with one optimiser, so that `global_step` counts steps, on a sum of named losses."""

    seed: int
    steps_per_batch = 1  # So many steps in a row share their losses among them, and are logged as one.

    def __init__(self, representation: torch.nn.Module, losses: dict[str, LossTerm]) -> None:
        super().__init__()
        self.representation = representation
        self.losses = {name: term for name, term in losses.items() if term.is_used}
        self._totals: list[Tensor] = []
        if not self.losses:
            raise ReconError("There is nothing to learn from: every loss has the weight 0. Raise one.")

    def data_module(self, num_steps: int) -> LightningDataModule | None:
        """Where the batches come from, if not from the learner's own `train_dataloader`."""
        return None

    @property
    def progress(self) -> float:
        """The fraction of the run that is done."""
        return self.global_step / self.trainer.max_steps

    @property
    def is_logging(self) -> bool:
        """Whether this step's scalars are written. Logging at other steps would only cost time."""
        end_of_batch = (self.global_step // self.steps_per_batch + 1) * self.steps_per_batch
        return end_of_batch % self.trainer.log_every_n_steps == 0  # type: ignore[attr-defined]

    def generator(self, device: torch.device | str | None = None) -> torch.Generator:
        """Seeded by the step, so that a resumed run goes on as an unbroken one would."""
        return torch.Generator(device or self.device).manual_seed(self.seed * 1_000_003 + self.global_step)

    def require_finite(self) -> None:
        """Stop a run that has diverged, before its numbers reach a kernel's indices or the checkpoint."""
        names, parameters = zip(*self.representation.named_parameters(), strict=True)
        is_finite = torch.stack([parameter.detach().sum().isfinite() for parameter in parameters]).tolist()
        if not all(is_finite):
            raise ReconError(
                f"Training diverged by step {self.global_step + 1}: {names[is_finite.index(False)]} is not finite. "
                "Check any loss of your own, or lower the weights or learning rates that you raised."
            )

    def current_weights(self) -> dict[str, float]:
        """Those of the losses that count at this step."""
        return {name: weight for name, term in self.losses.items() if (weight := term.weight_at(self.progress))}

    def total_loss(self, prediction: Any) -> Tensor:
        """The weighted sum of the losses, each of which is logged unweighted."""
        total = torch.zeros((), device=self.device, requires_grad=True)  # A step may have no term.
        for name, weight in self.current_weights().items():
            term = self.losses[name]
            value = term.function(prediction, **term.options)
            if value is not None:
                total = total.add(value, alpha=weight)
                if self.is_logging:
                    self.log(f"loss/{name}", value, batch_size=1)
        if self.is_logging:
            self._totals = [*self._totals[: self.global_step % self.steps_per_batch], total.detach()]
            if len(self._totals) == self.steps_per_batch:
                self.log("loss/total", sum(self._totals), batch_size=1)
        return total
