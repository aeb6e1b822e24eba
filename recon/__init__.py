"""Surfaces from point clouds and posed photos."""

from typing import TYPE_CHECKING, Any

from recon.errors import ReconError
from recon.geometry import Mesh, PointCloud

if TYPE_CHECKING:
    from recon.reconstruction import reconstruct

__all__ = ["Mesh", "PointCloud", "ReconError", "reconstruct"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name != "reconstruct":
        raise AttributeError(f"module 'recon' has no attribute {name!r}")
    from recon.reconstruction import reconstruct  # On first use, so that the commands start without torch.

    return reconstruct
