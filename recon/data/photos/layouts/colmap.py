"""COLMAP models, text or binary, and DTU in that packaging."""

import logging
import struct
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recon.data.photos.capture import Capture, Frame
from recon.data.photos.image_files import find_folder, find_image, open_image, with_masks
from recon.data.photos.lens import Lens
from recon.errors import ReconError
from recon.geometry import Camera, PointCloud
from recon.geometry.camera_files import find_idr_cameras, read_idr_cameras

if TYPE_CHECKING:
    import pycolmap

log = logging.getLogger(__name__)


def read_colmap(camera_file: Path) -> Capture:
    """The model that `camera_file`, its cameras.bin or cameras.txt, belongs to."""
    import pycolmap

    folder = camera_file.absolute().parent
    photo_folder = _find_photo_folder(folder)
    model = pycolmap.Reconstruction()
    if camera_file.suffix == ".bin":
        _check_whole(folder)
        model.read_binary(folder)
    else:
        model.read_text(folder)
    images = sorted((image for image in model.images.values() if image.has_pose), key=lambda image: image.name)
    frames = [_frame(image, photo_folder, camera_file) for image in images]
    points = [(*point.xyz, *point.color) for _, point in sorted(model.points3D.items())]
    cloud = None
    if points:
        positions, colors = np.hsplit(np.array(points), 2)
        cloud = PointCloud(positions, colors=colors.astype(np.uint8))

    scene_folder = photo_folder.parent
    idr_file = find_idr_cameras(scene_folder)
    # DTU's photos are cropped in this packaging and its mask folder is not, so only alpha fits.
    if not (idr_file and frames and _has_alpha(frames[0].photo)):
        frames = with_masks(frames, photo_folder, find_folder(scene_folder, ("masks", "mask")))
    capture = Capture(frames, cloud)
    return _in_idr_world(capture, idr_file) if idr_file else capture


def _find_photo_folder(model_folder: Path) -> Path:
    for scene_folder in (model_folder, *model_folder.parents[:3]):
        if photo_folder := find_folder(scene_folder, ("images", "image")):
            return photo_folder
    raise ReconError(f"The model in {model_folder} has no photos. Put them in a folder 'images' beside 'sparse'.")


def _frame(image: "pycolmap.Image", photo_folder: Path, camera_file: Path) -> Frame:
    model = image.camera
    assert model is not None
    if not model.is_perspective():
        raise ReconError(f"{camera_file} has a {model.model_name} camera. Cut the panoramas into perspective views.")
    focal = np.array([model.focal_length_x, model.focal_length_y])
    principal_point = np.array([model.principal_point_x, model.principal_point_y])
    rotation = image.cam_from_world().rotation.matrix()
    camera = Camera(rotation, image.projection_center(), focal, principal_point, (model.width, model.height))
    coefficients = tuple(model.params[model.extra_params_idxs()].tolist())
    is_distorted = any(coefficients) or "FISHEYE" in model.model_name
    photo = find_image(photo_folder / image.name.replace("\\", "/"))
    return Frame(photo, camera, Lens(model.model_name, coefficients) if is_distorted else None)


def _has_alpha(photo: Path) -> bool:
    if not photo.is_file():
        return False
    with open_image(photo) as image:
        return image.has_transparency_data


def _in_idr_world(capture: Capture, idr_file: Path) -> Capture:
    """Move a model that was made in IDR's normalised frame to the world, in which DTU is scored."""
    projections, to_world = read_idr_cameras(idr_file)
    world_centers = -np.linalg.solve(projections[:, :, :3], projections[:, :, 3:])[..., 0]
    centers = np.reshape([frame.camera.center for frame in capture.frames], (-1, 3))

    def are_idr_centers(candidates: np.ndarray) -> bool:
        gaps = np.linalg.norm(candidates[:, None] - world_centers, axis=2).min(axis=1)
        return bool((gaps < 0.01 * np.ptp(world_centers, axis=0).max()).all())

    if are_idr_centers(to_world(centers)):
        frames = [replace(frame, camera=frame.camera.transformed(to_world)) for frame in capture.frames]
        points = replace(capture.points, points=to_world(capture.points.points)) if capture.points else None
        return Capture(frames, points)
    if not are_idr_centers(centers):
        log.warning("The COLMAP model is not in a frame of %s, so its mesh cannot be scored in one.", idr_file)
    return capture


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
        try:
            content, position = (folder / name).read_bytes(), 8
            for _ in range(struct.unpack_from("<Q", content)[0]):
                position = record_end(content, position)
            if position > len(content):
                raise ValueError
        except (OSError, ValueError, OverflowError, struct.error):
            raise ReconError(f"{folder / name} is missing, cut short or damaged. Copy or export it again.") from None
