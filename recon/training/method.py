"""What a run needs of a representation: the config's `model` group."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from recon.geometry import Mesh, PhotoScene, PointCloud, Similarity
from recon.losses.term import LossTerm
from recon.meshing.settings import MeshingSettings
from recon.settings import Settings

if TYPE_CHECKING:
    import torch

    from recon.hardware import MemoryBudget
    from recon.training.learner import Learner


class Method(Settings):
    """Ties a representation to the stages of a run. Subclasses import torch inside their methods."""

    name: str

    @abstractmethod
    def initialise(
        self, data: PointCloud | PhotoScene, device: torch.device, budget: MemoryBudget
    ) -> tuple[torch.nn.Module, Similarity]:
        """The untrained representation, and the map from the input's frame into its working frame."""

    @abstractmethod
    def learner(self, representation: torch.nn.Module, losses: dict[str, LossTerm], seed: int) -> Learner | None:
        """The Lightning module that trains it, or None if there is nothing to learn."""

    @abstractmethod
    def mesh(
        self, representation: torch.nn.Module, frame: Similarity, settings: MeshingSettings, budget: MemoryBudget
    ) -> Mesh:
        """Its surface, in the input's frame."""
