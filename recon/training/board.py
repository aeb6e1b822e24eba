"""A run's results in TensorBoard and as a picture."""

from typing import Any

import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from recon.files import write_whole
from recon.geometry import Mesh
from recon.training.preview import picture, simplified
from recon.training.run_folder import RunFolder

_MAX_BROWSER_VERTICES = 2**16 - 1  # TensorBoard's viewer keeps indices in 16 bits, and garbles a larger mesh.
_MAX_PICTURE_VERTICES = 750_000


def show_mesh(folder: RunFolder, mesh: Mesh, device: torch.device) -> None:
    """Write preview.png, and log it and a light copy of the mesh."""
    light = simplified(mesh, _MAX_BROWSER_VERTICES)
    image = picture(simplified(mesh, _MAX_PICTURE_VERTICES), device)
    with write_whole(folder.preview_path) as file:
        Image.fromarray(image).save(file, "PNG", compress_level=1)
    with SummaryWriter(folder.tensorboard_path) as writer:
        writer.add_image("mesh/preview", image, dataformats="HWC")
        colors = None if light.colors is None else light.colors[None]
        writer.add_mesh("mesh/surface", light.vertices[None], colors, light.faces[None])


def show_scores(folder: RunFolder, metrics: dict[str, Any], seconds: dict[str, float]) -> None:
    with SummaryWriter(folder.tensorboard_path) as writer:
        for group, values in (("score", metrics), ("seconds", seconds)):
            for name, value in values.items():
                if isinstance(value, float):
                    writer.add_scalar(f"{group}/{name}", value)
