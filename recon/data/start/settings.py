"""The choices of `init`. The files in configs/init describe each setting."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from recon.errors import ReconError
from recon.geometry import Mesh, PhotoScene
from recon.settings import Settings

if TYPE_CHECKING:
    from collections.abc import Callable

    import torch

    from recon.data.start.depth_map import DepthMap
    from recon.data.start.picture import Picture
    from recon.data.start.solid import Solid
    from recon.hardware import MemoryBudget

_FEWEST_PIXELS, _MOST_PIXELS = 3e4, 1e6  # For one photo.
_BYTES_PER_PIXEL = 32


class Start(Settings):
    """From stereo. To start from another source of depth, override `depth_maps`."""

    megapixels: PositiveFloat | None

    def solid(self, scene: PhotoScene, device: torch.device, budget: MemoryBudget) -> Solid | None:
        """The shape that the depth maps of a normalised scene show. None leaves the start to the model."""
        if self.megapixels is None:
            return None
        from recon.data.start.carving import carve
        from recon.data.start.picture import read_pictures

        max_pixels = min(max(1e6 * self.megapixels / len(scene.views), _FEWEST_PIXELS), _MOST_PIXELS)
        num_pixels = sum(min(math.prod(view.camera.size), max_pixels) for view in scene.views)
        budget.require(num_pixels * _BYTES_PER_PIXEL, "Finding the first surface", "Lower init.megapixels")
        return carve(scene, self.depth_maps(scene, lambda: read_pictures(scene.views, max_pixels, device)), device)

    def depth_maps(self, scene: PhotoScene, read: Callable[[], list[Picture]]) -> list[DepthMap]:
        """One for each picture, with its camera. `read` decodes the photos, so check your own input first."""
        from recon.data.start.stereo import stereo_depths

        return stereo_depths(scene, read())


class MeshStart(Start):
    """From what the cameras see of a mesh, such as another run's."""

    megapixels: PositiveFloat
    path: Path

    def depth_maps(self, scene: PhotoScene, read: Callable[[], list[Picture]]) -> list[DepthMap]:
        from recon.data.geometry_files import read_geometry
        from recon.data.start.mesh_depths import mesh_depths

        path = self.path / "mesh.ply" if self.path.is_dir() else self.path
        mesh = read_geometry(path)
        if not isinstance(mesh, Mesh):
            raise ReconError(f"init.path={path} has no faces. Mesh it first, with train.py data.path={path}.")
        vertices = scene.to_world.inverse()(mesh.vertices)
        maps = mesh_depths(Mesh(vertices, mesh.faces), read()) if scene.bounds.contains(vertices).any() else []
        if not any(each.is_surface.any() for each in maps):
            raise ReconError(
                f"init.path={path} is not where the photos show the scene. Give a mesh in the frame and units of "
                "the cameras."
            )
        return maps
