"""Trimming a mesh by its uncertainty."""

import numpy as np
import torch
from torch import Tensor

from recon.errors import ReconError
from recon.meshing.cleaning import without_vertices
from recon.meshing.settings import MeshingSettings


def with_deviations(
    vertices: Tensor, faces: Tensor, deviations: Tensor, settings: MeshingSettings
) -> tuple[Tensor, Tensor, np.ndarray]:
    """The [V, 3] vertices and [F, 3] faces that are sure enough, and their [V] deviations, in the input's unit."""
    if settings.max_deviation:
        marked = torch.column_stack([vertices, deviations])
        marked, faces = without_vertices(marked, faces, deviations > settings.max_deviation)
        if not len(faces):
            raise ReconError(
                f"meshing.max_deviation={settings.max_deviation:g} leaves nothing of the mesh, whose median deviation "
                f"is {deviations.median():.2g} in the input's unit. Raise it."
            )
        vertices, deviations = marked[:, :3].contiguous(), marked[:, 3].contiguous()
    return vertices, faces, deviations.cpu().numpy()
