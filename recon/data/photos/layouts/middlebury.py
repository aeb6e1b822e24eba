"""The layout of the Middlebury multi-view benchmark."""

from pathlib import Path

import numpy as np

from recon.data.formats.text import read_text
from recon.data.photos.capture import Capture, opencv_frame
from recon.data.photos.image_files import find_image


def read_middlebury(camera_file: Path) -> Capture:
    count, *words = read_text(camera_file).split()
    if len(words) != 22 * int(count):
        raise ValueError(f"it does not hold a name and 21 numbers for each of its {count} photos")
    frames = []
    for name, *numbers in np.reshape(words, (-1, 22)).tolist():
        intrinsics, rotation, translation = np.split(np.array(numbers, float).reshape(7, 3), [3, 6])
        world_to_camera = np.hstack([rotation, translation.T])
        frames.append(opencv_frame(find_image(camera_file.parent / name), intrinsics, world_to_camera))
    return Capture(frames)
