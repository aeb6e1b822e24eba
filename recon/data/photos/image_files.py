"""Finding and decoding photos and masks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageOps

from recon.data.photos.capture import Frame
from recon.errors import ReconError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")


def list_images(folder: Path) -> list[Path]:
    """The images in a folder, with 2.png before 10.png. Hidden files, as macOS leaves, are not images."""
    return sorted((path for path in folder.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES), key=name_order)


def name_order(path: Path) -> str:
    """A sorting key that compares the numbers in names by value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


def find_image(path: Path) -> Path:
    """`path`, or else the image whose name only adds or changes a suffix. `path` again if there is none."""
    suffixes = [*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)]
    stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
    candidates = (path.parent / name for name in (path.name, *(stem + suffix for suffix in suffixes)))
    return next((candidate for candidate in candidates if candidate.is_file()), path)


def find_folder(parent: Path, names: Sequence[str]) -> Path | None:
    return next((parent / name for name in names if (parent / name).is_dir()), None)


@contextmanager
def open_image(path: Path, follow_exif: bool = False) -> Iterator[Image.Image]:
    """The image, by default without its EXIF rotation, as calibrations describe the stored pixels."""
    try:
        with Image.open(path) as image:
            is_turned = follow_exif and image.getexif().get(ExifTags.Base.Orientation, 1) != 1
            yield ImageOps.exif_transpose(image) if is_turned else image
    except ReconError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ReconError(f"Cannot read {path}: it is cut short or not an image. Replace or remove it.") from error


def to_rgb(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """[H, W, 3] uint8, resized to (width, height)."""
    _, box = image.draft(None, size) or (None, None)  # A JPEG can be decoded at a half, a quarter or an eighth.
    image = image if image.mode == "RGB" else _in_8_bits(image).convert("RGB")
    return np.array(image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=1.0))


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Rescale the deep greyscale images that Pillow would clip to 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image))
    brightest = values.max()
    white = 65535 if brightest > 255 else 1 if brightest < 2 else 255
    return Image.fromarray((values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8))


def mask_values(image: Image.Image) -> np.ndarray:
    """[H, W] uint8, from 0 for background to 255 for the object, however a mask file stores that."""
    values = _alpha(image)
    if values is None or values.min() == 255:
        image = _in_8_bits(image)
        # Segmentation tools paint objects in colours that are dark as grey, so take the strongest channel.
        values = np.asarray(image if image.mode == "L" else reduce(ImageChops.lighter, image.convert("RGB").split()))
    return values * np.uint8(255) if values.max() == 1 else values


def read_mask(frame: Frame, photo: Image.Image) -> np.ndarray | None:
    """The [H, W] uint8 mask of a frame whose photo is open, if it has one."""
    path = frame.mask or frame.masked_photo
    if path is None:
        return _alpha(photo)
    if not path.is_file():
        raise ReconError(f"The mask {path} is missing. Add it, or ignore all masks with data.masks=false.")
    with open_image(path, frame.follows_exif) as image:
        if image.size != photo.size:
            raise ReconError(
                f"The mask {path} is {image.width} x {image.height}, but its photo is {photo.width} x "
                f"{photo.height}. Save it at the photo's size, or ignore all masks with data.masks=false."
            )
        if frame.mask:
            is_object = mask_values(image) > 127
        else:  # JPEG leaves no clean black, so ask whether black or the photo is nearer.
            masked, whole = (np.asarray(_in_8_bits(version).convert("L")) for version in (image, photo))
            is_object = masked > whole // 2
    return is_object * np.uint8(255)


def is_cut_out(photo: Path) -> bool:
    """Whether a photo has an alpha channel that hides anything."""
    with open_image(photo) as image:
        alpha = _alpha(image)
    return alpha is not None and bool(alpha.min() < 255)


def _alpha(image: Image.Image) -> np.ndarray | None:
    return np.array(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
