"""The settings of the sparse voxels themselves. configs/model/sparse_voxels.yaml describes each."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from recon.settings import Settings


class VoxelSettings(Settings):
    unit: PositiveFloat | None
    near: PositiveFloat
    density_scale: PositiveFloat
    initial_fog: Annotated[float, Field(gt=0, le=10)]
    initial_level: Annotated[int, Field(ge=1, le=8)]
    shells: NonNegativeInt
    shell_leaves: NonNegativeFloat
    samples: Annotated[int, Field(ge=1, le=3)]
    degree: Annotated[int, Field(ge=0, le=3)]
    background: Literal["black", "white", "mean", "learned"]
    train_on_masks: bool
    normalise_depth: bool
    supersampling: Annotated[float, Field(ge=1, le=2)]

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.shells + self.initial_level > 16:
            raise ValueError(
                f"model.shells={self.shells} and model.initial_level={self.initial_level} add up to more than the "
                "octree's 16 levels. Lower one."
            )
        return self
