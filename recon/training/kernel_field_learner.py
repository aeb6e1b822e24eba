"""The kernel field's Lightning module."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from recon.losses.term import LossTerm
from recon.meshing.settings import GRID_SIDE, MeshingSettings
from recon.representations.kernel_field.field import KernelField
from recon.representations.kernel_field.leave_one_out import Neighborhoods, predict
from recon.training.learner import Learner

_NUM_LEFT_OUT = 8192


class KernelFieldLearner(Learner):
    """Learns factors on the bandwidth and the two ridges, by predicting points that were left out."""

    representation: KernelField

    def __init__(
        self, field: KernelField, losses: dict[str, LossTerm], seed: int, learning_rate: float, batch_size: int
    ) -> None:
        super().__init__(field, losses)
        self.seed, self.learning_rate, self.batch_size = seed, learning_rate, batch_size
        # Not the run's own resolution: meshing again at another must not need training again.
        self.cell_size = GRID_SIDE / MeshingSettings().resolution_for(field.survey.feature_size)

    def on_fit_start(self) -> None:
        generator = torch.Generator().manual_seed(self.seed)
        self.left_out = Neighborhoods.left_out_of(self.representation, self.cell_size, _NUM_LEFT_OUT, generator)

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count(self.global_step)

    def training_step(self, _: int) -> Tensor:
        generator = self.generator("cpu")
        batch = self.left_out[torch.randperm(len(self.left_out), generator=generator)[: self.batch_size]]
        gains = self.representation.log_gains.detach().exp()
        self.log_dict(dict(zip(("gain/bandwidth", "gain/position_ridge", "gain/normal_ridge"), gains, strict=True)))
        return self.total_loss(predict(self.representation.regression(self.cell_size), batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.learning_rate, eps=1e-12)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.param_groups[0]["lr"] = self.learning_rate * math.cos(math.pi / 2 * self.progress) ** 2

    def on_train_batch_end(self, *_: object) -> None:
        # Float64 would follow a far wider kernel than the float32 op can solve.
        with torch.no_grad():
            self.representation.log_gains[0].clamp_(-math.log(10), math.log(3))
