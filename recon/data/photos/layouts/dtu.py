"""DTU's own layout: rectified photos under several lightings, and one calibration for all scans."""

from pathlib import Path

import numpy as np

from recon.data.photos.capture import Capture, projection_frame
from recon.data.photos.image_files import list_images
from recon.errors import ReconError

_PHOTO_SIZE = (1600, 1200)
_CALIBRATION_FOLDERS = ("Calibration/cal18", "SampleSet/MVS Data/Calibration/cal18")


def read_dtu(any_photo: Path) -> Capture:
    """A scan under lighting 3, the most even one."""
    folder = any_photo.absolute().parent
    candidates = (root / name for root in folder.parents[:3] for name in _CALIBRATION_FOLDERS)
    calibration = next((candidate for candidate in candidates if candidate.is_dir()), None)
    if calibration is None:
        raise ReconError(f"{folder} has no calibration. Unpack DTU's SampleSet beside the folder 'Rectified'.")
    photos = [photo for photo in list_images(folder) if photo.match("rect_???_3_*")]
    if not photos:
        raise ReconError(f"{folder} has no photos of lighting 3, such as rect_001_3_r5000.png. Add them.")
    frames = []
    for number in range(1, int(photos[-1].name[5:8]) + 1):
        projection = np.loadtxt(calibration / f"pos_{number:03d}.txt").reshape(3, 4)
        frames.append(projection_frame(folder / f"rect_{number:03d}{photos[0].name[8:]}", projection, _PHOTO_SIZE))
    return Capture(frames)
