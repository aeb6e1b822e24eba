"""COLMAP models, text or binary, and DTU in that packaging."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.data.photos.capture import Capture, Frame
from recon.data.photos.image_files import find_image, list_images, open_image
from recon.data.photos.layouts.colmap_files import PosedImage, read_images, read_points
from recon.data.photos.lens import Lens
from recon.data.photos.pairing import with_masks
from recon.errors import ReconError
from recon.geometry import Camera
from recon.geometry.camera_files import find_idr_cameras, read_idr_cameras

log = logging.getLogger(__name__)

_PHOTO_FOLDERS = ("images", "image", "Images", "images_2", "images_4", "images_8", "")


def read_colmap(camera_file: Path) -> Capture:
    """The model that `camera_file`, its cameras.bin or cameras.txt, belongs to."""
    images = read_images(camera_file)
    if not images:
        raise ReconError(f"The model of {camera_file} has no posed photo. Run COLMAP's mapper again.")
    scene_folder, photo_folder = _find_folders(camera_file.absolute().parent, [image.name for image in images])
    capture = Capture([frame_of(image, photo_folder, camera_file) for image in images], read_points(camera_file))
    frames = capture.frames
    if unposed := sorted(set(list_images(photo_folder)) - {frame.photo for frame in frames}):
        log.warning("%s has no pose for %d of the photos, such as %s.", camera_file, len(unposed), unposed[0].name)

    idr_file = find_idr_cameras(scene_folder)
    # DTU's photos are cropped in this packaging and its mask folder is not, so only alpha fits.
    if not (idr_file and _has_alpha(next(frame.photo for frame in frames if frame.photo.is_file()))):
        capture = replace(capture, frames=with_masks(frames, photo_folder, scene_folder))
    return _in_idr_world(capture, idr_file) if idr_file else capture


def frame_of(image: PosedImage, photo_folder: Path, camera_file: Path) -> Frame:
    """The frame of an image, without a mask."""
    model = image.camera
    if not model.is_perspective():
        raise ReconError(f"{camera_file} has a {model.model_name} camera. Cut the panoramas into perspective views.")
    coefficients = tuple(model.params[model.extra_params_idxs()].tolist())
    lens = Lens(model.model_name, coefficients) if any(coefficients) or "FISHEYE" in model.model_name else None
    return Frame(find_image(photo_folder / image.name), pinhole_camera(image), lens)


def pinhole_camera(image: PosedImage) -> Camera:
    """The camera of an image, leaving its distortion aside."""
    model, pose = image.camera, image.world_to_camera
    focal = np.array([model.focal_length_x, model.focal_length_y])
    principal_point = np.array([model.principal_point_x, model.principal_point_y])
    center = np.array(pose.inverse().translation)
    return Camera(pose.rotation.matrix(), center, focal, principal_point, (model.width, model.height))


def _find_folders(model_folder: Path, names: list[str]) -> tuple[Path, Path]:
    """The scene's folder, and the nearest one that holds any of the named photos."""
    few = names[:: 1 + len(names) // 16]
    for scene_folder in (model_folder, *model_folder.parents[:3]):
        for photo_folder in (scene_folder / name for name in _PHOTO_FOLDERS):
            if any(find_image(photo_folder / name).is_file() for name in few):
                return scene_folder, photo_folder
    raise ReconError(
        f"The photos of the model in {model_folder}, such as {names[0]}, are missing. Put them in a folder "
        "'images' beside 'sparse'."
    )


def _has_alpha(photo: Path) -> bool:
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
