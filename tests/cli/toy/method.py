"""A model whose one parameter counts the steps, and which gets into trouble on request."""

import os
import signal
import time
from pathlib import Path

from recon.data.shapes import ribbed_knot
from recon.geometry import Mesh, Similarity
from recon.training.method import Method

CONFIG = (
    f"--config-dir={Path(__file__).parent / 'configs'}",
    "model=toy",
    "device=cpu",
    "protocol.figures=false",
    "~report",
)


def knot(size=1.0):
    mesh = ribbed_knot(60, 8)
    return Mesh(size * mesh.vertices, mesh.faces)


class Toy(Method):
    size: float
    learn: bool
    steps_per_batch: int
    trouble: str | None  # `dawdle`, `bug`, or a signal's name. Only the first attempt has it.
    when: int | str  # A step, or `mesh`.

    def initialise(self, data, device, budget):
        import torch

        counter = torch.nn.ParameterDict({"steps": torch.zeros(()), "ballast": torch.zeros(100_000)})
        return counter, Similarity(1.0, (0.0, 0.0, 0.0))

    def learner(self, representation, losses, seed):
        if not self.learn:
            return None
        from tests.cli.toy.learner import Counting

        return Counting(representation, losses, self)

    def mesh(self, representation, frame, settings, budget):
        self.reach("mesh")
        return knot(self.size)

    def reach(self, point):
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) or not self.trouble:
            return
        if self.trouble == "dawdle" and (point == "mesh") == (self.when == "mesh"):
            time.sleep(600 if point == "mesh" else 0.5)
        elif self.trouble == "bug" and point == self.when:
            raise IndexError("a bug")
        elif self.trouble.startswith("SIG") and point == self.when:
            signal.raise_signal(signal.Signals[self.trouble])
