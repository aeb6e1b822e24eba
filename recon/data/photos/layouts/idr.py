"""The layout of IDR, NeuS and VolSDF, in which DTU and BlendedMVS are often shared."""

from pathlib import Path

from recon.data.photos.capture import Capture, projection_frame
from recon.data.photos.image_files import find_folder
from recon.data.photos.pairing import photos_in_order, with_masks
from recon.geometry.camera_files import read_idr_cameras


def read_idr(camera_file: Path) -> Capture:
    """Cameras in the world of `world_mat`. `scale_mat` only normalises that world, so it is not applied."""
    projections, _ = read_idr_cameras(camera_file)
    folder = camera_file.parent
    photo_folder = find_folder(folder, ("image", "images")) or folder / "image"
    photos = photos_in_order(photo_folder, len(projections), first_number=0)
    frames = list(map(projection_frame, photos, projections))
    return Capture(with_masks(frames, photo_folder, folder))
