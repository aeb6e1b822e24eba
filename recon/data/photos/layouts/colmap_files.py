"""Handing the files of a COLMAP model to pycolmap, whose reader trusts them too much."""

import logging
import shutil
import struct
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from recon.data.formats.text import open_text
from recon.errors import ReconError

if TYPE_CHECKING:
    import pycolmap

log = logging.getLogger(__name__)


def read_model(camera_file: Path) -> "pycolmap.Reconstruction":
    """The model of a cameras.bin or cameras.txt.

    Its rigs and frames are left out: they repeat the poses, and go stale when the images are edited.
    """
    import pycolmap

    folder, suffix = camera_file.absolute().parent, camera_file.suffix
    model = pycolmap.Reconstruction()
    with tempfile.TemporaryDirectory() as name:
        copy, files = Path(name), [folder / f"{stem}{suffix}" for stem in ("cameras", "images", "points3D")]
        if not files[-1].exists():
            log.warning("%s is missing, so the scene has no sparse points.", files[-1])
            (copy / files.pop().name).write_bytes(bytes(8 if suffix == ".bin" else 0))
        if suffix == ".bin":
            _check_whole(folder)
            for file in files:
                (copy / file.name).symlink_to(file)
            model.read_binary(copy)
        else:
            for file in files:
                _copy_text(file, copy / file.name)
            model.read_text(copy)
            for image in model.images.values():
                image.name = unquote(image.name)
    return model


def _copy_text(source: Path, target: Path) -> None:
    """Copy as plain UTF-8, with the photos' names quoted, as pycolmap cuts them at the first space."""
    with open_text(source) as lines, target.open("w", encoding="utf-8") as copy:
        if source.stem != "images":
            return shutil.copyfileobj(lines, copy)
        for line in lines:
            if line.strip() and not line.lstrip().startswith("#"):
                *pose, name = line.strip().split(maxsplit=9)
                print(*pose, quote(name), file=copy)
                print(next(lines, "").strip(), file=copy)  # The features, which may be none.


def _check_whole(folder: Path) -> None:
    """Walk the binary records. Past the end of a file, pycolmap makes up values until memory is full."""
    import pycolmap

    def camera_end(content: bytes, start: int) -> int:
        model_id = pycolmap.CameraModelId(struct.unpack_from("<i", content, start + 4)[0])
        return start + 24 + 8 * len(pycolmap.Camera.create_from_model_id(0, model_id, 1.0, 1, 1).params)

    def image_end(content: bytes, start: int) -> int:
        return list_end(content, content.index(b"\0", start + 64) + 1, 24)

    def point_end(content: bytes, start: int) -> int:
        return list_end(content, start + 43, 8)

    def list_end(content: bytes, start: int, item_size: int) -> int:
        return start + 8 + item_size * struct.unpack_from("<Q", content, start)[0]

    for name, record_end in {"cameras.bin": camera_end, "images.bin": image_end, "points3D.bin": point_end}.items():
        if name == "points3D.bin" and not (folder / name).exists():
            continue
        try:
            content, position = (folder / name).read_bytes(), 8
            for _ in range(struct.unpack_from("<Q", content)[0]):
                position = record_end(content, position)
            if position > len(content):
                raise ValueError
        except (OSError, ValueError, OverflowError, struct.error):
            raise ReconError(f"{folder / name} is missing, cut short or damaged. Copy or export it again.") from None
