"""`model=grid`. Torch is imported within the methods, so that a mistake in the settings is reported at once."""

from typing import Any

from pydantic import Field

from recon.training.photo_method import PhotoMethod


class GridMethod(PhotoMethod):
    side: int = Field(ge=4, le=256)

    def build(self, scene: Any, device: Any, budget: Any) -> Any:
        from my_research.grid import Grid

        return Grid(scene, self.side).to(device)

    def learner(self, representation: Any, losses: Any, seed: int) -> Any:
        from my_research.grid import GridLearner

        return GridLearner(representation, losses, seed, self)

    def surface(self, model: Any, settings: Any, budget: Any) -> Any:
        from recon.data.photos.pyramid import level_camera
        from recon.meshing.fusion import fuse_depths

        cameras = [level_camera(view.camera, self.final_level(model.scene)) for view in model.scene.views]

        def z_depth(index: int) -> Any:
            return model.render(cameras[index]).z_depth.detach()

        return fuse_depths(cameras, z_depth, model.scene.bounds, settings, budget, model.colors.device)

    # The last two are optional. They let recon.load do without the photos, and answer queries.
    def blank(self, state: Any, scene: Any, device: Any, budget: Any) -> Any:
        return self.build(scene, device, budget)

    def field(self, representation: Any, frame: Any, settings: Any, budget: Any) -> Any:
        return lambda points: {"density": representation.density(points) * frame.scale}
