"""Value types. They hold NumPy arrays, so reading and checking input does not wait for torch."""

from recon.geometry.mesh import Mesh
from recon.geometry.point_cloud import PointCloud
from recon.geometry.similarity import Similarity

__all__ = ["Mesh", "PointCloud", "Similarity"]
