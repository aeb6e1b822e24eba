"""Finding, pairing and decoding photos and masks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from recon.data.photos.capture import Frame
from recon.errors import ReconError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")


def list_images(folder: Path) -> list[Path]:
    """The images in a folder, with 2.png before 10.png. Hidden files, as macOS leaves, are not images."""
    images = (path for path in folder.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(images, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def find_image(path: Path) -> Path:
    """`path`, or else the image whose name only adds or changes a suffix. `path` again if there is none."""
    suffixes = [*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)]
    stem = path.stem if path.suffix in suffixes else path.name
    candidates = (path.parent / name for name in (path.name, *(stem + suffix for suffix in suffixes)))
    return next((candidate for candidate in candidates if candidate.is_file()), path)


def find_folder(parent: Path, names: Sequence[str]) -> Path | None:
    return next((parent / name for name in names if (parent / name).is_dir()), None)


def photos_in_order(folder: Path, num_cameras: int, first_number: int) -> list[Path]:
    """A photo for each camera, in layouts that pair them by order. Gaps in their numbers are missing."""
    photos = list_images(folder)
    if len(photos) == num_cameras:
        return photos
    by_number = {int(path.stem): path for path in photos if path.stem.isdecimal()}
    numbers = range(first_number, first_number + num_cameras)
    if len(by_number) < len(photos) or first_number not in by_number or by_number.keys() - set(numbers):
        raise ReconError(
            f"{folder} holds {len(photos)} photos for {num_cameras} cameras. They pair up by order, so "
            "restore the missing photos or remove the others."
        )
    first = photos[0]
    return [by_number.get(number) or first.with_stem(str(number).zfill(len(first.stem))) for number in numbers]


def with_masks(frames: list[Frame], photo_folder: Path, mask_folder: Path | None) -> list[Frame]:
    """Give each frame the mask of its name, or else of its number, or else of its place in the order."""
    if mask_folder is None:
        return frames
    masks = list_images(mask_folder)
    by_number = {int(path.stem): path for path in masks if path.stem.isdecimal()}

    def matching_mask(photo: Path) -> Path:
        name = photo.relative_to(photo_folder)
        colmap_style = mask_folder / f"{name}.png"
        mask = colmap_style if colmap_style.is_file() else find_image(mask_folder / name.with_suffix(".png"))
        return by_number.get(int(photo.stem), mask) if photo.stem.isdecimal() and not mask.is_file() else mask

    matches = [matching_mask(frame.photo) for frame in frames]
    if len(masks) == len(frames) and not all(match.is_file() for match in matches):
        matches = masks
    return [replace(frame, mask=mask) for frame, mask in zip(frames, matches, strict=True)]


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The image without its EXIF rotation, as calibrations describe the stored pixels."""
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ReconError(f"Cannot read {path}: it is cut short or not an image. Copy it again.") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    """[H, W, 3] uint8."""
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array(image.convert("RGB"))


def read_mask(frame: Frame, photo: Image.Image) -> np.ndarray | None:
    """The [H, W] uint8 mask of a frame whose photo is open, if it has one."""
    path = frame.mask or frame.masked_photo
    if path is None:
        return _alpha(photo)
    if not path.is_file():
        raise ReconError(f"The mask {path} is missing. Add it, or ignore all masks with data.masks=false.")
    with open_image(path) as image:
        if image.size != photo.size:
            raise ReconError(
                f"The mask {path} is {image.width} x {image.height}, but its photo is {photo.width} x "
                f"{photo.height}. Save it at the photo's size, or ignore all masks with data.masks=false."
            )
        values = _alpha(image)
        if values is None or values.min() == 255:
            values = np.asarray(image.convert("L"))
    if frame.masked_photo:  # JPEG leaves no clean black, so ask whether black or the photo is nearer.
        is_object = values > np.asarray(photo.convert("L")) // 2
    else:
        is_object = values > (127 if values.max() > 1 else 0)
    return is_object * np.uint8(255)


def _alpha(image: Image.Image) -> np.ndarray | None:
    return np.array(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
