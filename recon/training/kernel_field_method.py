"""`model=kernel_field`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat, PositiveInt

from recon.errors import ReconError
from recon.geometry import Mesh, PhotoScene, PointCloud, Similarity
from recon.losses.term import LossTerm
from recon.meshing.settings import MeshingSettings
from recon.representations.kernel_field.settings import FieldSettings
from recon.training.method import Method

if TYPE_CHECKING:
    import torch

    from recon.hardware import MemoryBudget
    from recon.training.learner import Learner


class KernelFieldMethod(Method, FieldSettings):
    """configs/model/kernel_field.yaml describes each setting."""

    learn: bool = False
    learning_rate: PositiveFloat = 0.1
    batch_size: PositiveInt = 256

    def initialise(
        self, data: PointCloud | PhotoScene, device: torch.device, budget: MemoryBudget
    ) -> tuple[torch.nn.Module, Similarity]:
        from recon.reconstruction import kernel_field_of

        if not isinstance(data, PointCloud):
            raise ReconError("It holds photos, but model=kernel_field needs points. Use model=cvt.")
        return kernel_field_of(data.points, data.normals, data.colors, self, device, budget)

    def learner(self, representation: Any, losses: dict[str, LossTerm], seed: int) -> Learner | None:
        if not self.learn:
            return None
        from recon.training.kernel_field_learner import KernelFieldLearner

        return KernelFieldLearner(representation, losses, seed, self.learning_rate, self.batch_size)

    def mesh(self, representation: Any, frame: Similarity, settings: MeshingSettings, budget: MemoryBudget) -> Mesh:
        from recon.reconstruction import mesh_kernel_field

        return mesh_kernel_field(representation, frame, settings, budget)
