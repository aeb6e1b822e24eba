"""Value types. They hold NumPy arrays, so reading and checking input does not wait for torch."""

from recon.geometry.camera import Camera
from recon.geometry.mesh import Mesh
from recon.geometry.photo_scene import Bounds, Photo, PhotoScene, View
from recon.geometry.point_cloud import PointCloud
from recon.geometry.similarity import Similarity

__all__ = ["Bounds", "Camera", "Mesh", "Photo", "PhotoScene", "PointCloud", "Similarity", "View"]
