"""What can be set on a kernel field. configs/model/kernel_field.yaml describes each setting."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from recon.geometry.search import NeighborSearch
from recon.settings import Settings


class FieldSettings(Settings):
    """The defaults are those of `preset=standard`. None takes a value from the data."""

    kernel: Literal["matern12", "matern32", "matern52", "gaussian", "arccos"] | None = None
    num_neighbors: Annotated[int, Field(ge=1, le=256)] | None = None
    bandwidth: Annotated[float, Field(ge=1e-4, le=1e3)] | None = None
    offset: Annotated[PositiveFloat, Field(le=100)] | None = None
    ridge: Annotated[NonNegativeFloat, Field(le=1e3)] | None = None
    remove_outliers: bool = True
    repair_normals: bool = True
    consolidate: bool = True
    share_solves: bool = True
    points_per_solve: Annotated[int, Field(ge=1, le=64)] = 6
    search: NeighborSearch = NeighborSearch()


# What `preset=paper` sets, as keywords for `recon.reconstruct`.
PAPER: dict[str, Any] = {
    "kernel": "matern12",
    "num_neighbors": 32,
    "bandwidth": 1.0,
    "offset": 0.0866025,
    "ridge": 1e-5,
    "remove_outliers": False,
    "repair_normals": False,
    "consolidate": False,
    "share_solves": False,
    "boundary": "none",
    "deviations": False,
    "remove_strays": False,
    "inflate": False,
}
