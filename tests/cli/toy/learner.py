import itertools

import torch

from recon.training.learner import Learner


class Counting(Learner):
    def __init__(self, representation, losses, method):
        super().__init__(representation, losses)
        self.method, self.steps_per_batch = method, method.steps_per_batch

    def train_dataloader(self):
        return itertools.count()

    def training_step(self, _):
        self.method.reach(self.global_step)
        return self.total_loss(self.representation["steps"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)
