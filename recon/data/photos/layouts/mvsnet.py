"""MVSNet's layout, which is BlendedMVS's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.data.formats.text import read_text
from recon.data.photos.capture import Capture, Frame, opencv_frame
from recon.data.photos.image_files import find_folder, find_image, name_order
from recon.data.photos.pairing import with_masks
from recon.errors import ReconError


def read_mvsnet(any_camera_file: Path) -> Capture:
    camera_folder = any_camera_file.absolute().parent
    folder = camera_folder.parent
    photo_folder = find_folder(folder, ("blended_images", "images")) or folder / "blended_images"
    frames = [_frame(path, photo_folder) for path in sorted(camera_folder.glob("[!.]*_cam.txt"), key=name_order)]
    twins = [find_image(frame.photo.with_stem(f"{frame.photo.stem}_masked")) for frame in frames]
    if any(twin.is_file() for twin in twins):
        frames = [replace(frame, masked_photo=twin) for frame, twin in zip(frames, twins, strict=True)]
    return Capture(with_masks(frames, photo_folder, folder))


def _frame(camera_file: Path, photo_folder: Path) -> Frame:
    photo = find_image(photo_folder / camera_file.name.replace("_cam.txt", ".jpg"))
    words = read_text(camera_file).split()
    try:
        world_to_camera, intrinsics = np.array(words[1:17], float), np.array(words[18:27], float)
        return opencv_frame(photo, intrinsics.reshape(3, 3), world_to_camera.reshape(4, 4))
    except ValueError:
        raise ReconError(
            f"{camera_file} is not 'extrinsic', a 4 x 4 pose, 'intrinsic' and a 3 x 3 matrix. Copy it again."
        ) from None
