"""Filling a COLMAP database with features and verified matches. Photo i has the image id i + 1."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
from PIL import ExifTags, Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from recon.data.photos.image_files import open_image, to_rgb
from recon.data.photos.matching import match_descriptors
from recon.data.photos.poses.pairs import bridging_pairs, likely_pairs, likeness
from recon.progress import progress_bar

_PIXELS = 0.8e6  # Of the copies in which features are found.
_MAX_ENLARGEMENT = 2.0
_MAX_FEATURES = 3000
_MIN_CONTRAST = 0.005  # COLMAP's 0.0067 finds a few hundred features on a plain object.
_MAX_RATIO = 0.8
_MIN_MATCHES = 20
_LENS_TAGS = (ExifTags.Base.FocalLength, ExifTags.Base.FocalLengthIn35mmFilm, ExifTags.Base.DigitalZoomRatio)


@dataclass(frozen=True)
class Optics:
    """What tells the photos of one camera and zoom from the others: their upright size and EXIF values."""

    size: tuple[int, int]
    body: str
    lens: str

    @property
    def working_size(self) -> tuple[int, int]:
        width, height = self.size
        scale = min((_PIXELS / (width * height)) ** 0.5, _MAX_ENLARGEMENT)
        return max(round(scale * width), 1), max(round(scale * height), 1)


def copy_name(index: int) -> str:
    return f"{index:06d}.jpg"


def add_photos(database_path: Path, photos: Sequence[Path], copies: Path, num_threads: int) -> list[Optics]:
    """Write an upright copy of each photo at its working size, and add it with a first guess at its camera."""
    optics = []
    with ThreadPoolExecutor(min(num_threads, 8)) as pool, progress_bar("Reading", "photos", len(photos)) as bar:
        for result in pool.map(_copy, photos, (copies / copy_name(index) for index in range(len(photos)))):
            optics.append(result)
            bar.update()
    sensors: dict[Optics, tuple[pycolmap.sensor_t, int]] = {}
    with pycolmap.Database.open(database_path) as database:
        for index, (photo, key) in enumerate(zip(photos, optics, strict=True)):
            if key not in sensors:
                sensor = pycolmap.sensor_t(pycolmap.SensorType.CAMERA, database.write_camera(_guess_camera(photo, key)))
                rig = pycolmap.Rig()
                rig.add_ref_sensor(sensor)
                sensors[key] = sensor, database.write_rig(rig)
            sensor, rig_id = sensors[key]
            image_id = database.write_image(pycolmap.Image(name=copy_name(index), camera_id=sensor.id))
            frame = pycolmap.Frame(rig_id=rig_id)
            frame.add_data_id(pycolmap.data_t(sensor, image_id))
            database.write_frame(frame)
    return optics


def _copy(photo: Path, target: Path) -> Optics:
    with open_image(photo, follow_exif=True) as image:
        exif = image.getexif()
        body = str([exif.get(tag) for tag in (ExifTags.Base.Make, ExifTags.Base.Model)])
        lens = str([exif.get_ifd(ExifTags.IFD.Exif).get(tag) for tag in _LENS_TAGS])
        optics = Optics(image.size, body, lens)
        pixels = to_rgb(image, optics.working_size)
    Image.fromarray(pixels).save(target, quality=97)
    return optics


def _guess_camera(photo: Path, optics: Optics) -> pycolmap.Camera:
    width, height = optics.working_size
    camera = pycolmap.Camera.create_from_model_name(0, "SIMPLE_RADIAL", 1.2 * max(width, height), width, height)
    with suppress(ValueError, RuntimeError):  # COLMAP reads fewer formats than Pillow.
        stated = pycolmap.infer_camera_from_image(photo)
        if stated.has_prior_focal_length:
            camera.focal_length = stated.focal_length * max(width, height) / max(optics.size)
            camera.has_prior_focal_length = True
    return camera


def add_features(database_path: Path, copies: Path, num_photos: int, num_threads: int) -> list[np.ndarray]:
    """Returns the [N, 128] uint8 descriptors of each photo."""
    options = pycolmap.FeatureExtractionOptions(num_threads=num_threads)
    options.sift = pycolmap.SiftExtractionOptions(
        first_octave=0, max_num_features=_MAX_FEATURES, peak_threshold=_MIN_CONTRAST
    )
    with progress_bar("Finding features", "photos", num_photos) as bar:
        for batch in np.array_split(range(num_photos), 1 + num_photos // (8 * num_threads)):
            names = list(map(copy_name, batch))
            pycolmap.extract_features(
                database_path, copies, names, extraction_options=options, device=pycolmap.Device.cpu
            )
            bar.update(len(names))
    descriptors = []
    with pycolmap.Database.open(database_path) as database:
        for image_id in range(1, num_photos + 1):
            # They come fine to coarse, and COLMAP keeps whole levels, which can be twice as many as were asked for.
            database.update_keypoints(image_id, database.read_keypoints(image_id)[-_MAX_FEATURES:])
            descriptors.append(database.read_descriptors(image_id).data[-_MAX_FEATURES:].copy())
    return descriptors


def add_matches(database_path: Path, descriptors: Sequence[np.ndarray], num_threads: int) -> np.ndarray:
    """Match and verify the pairs that are likely to overlap. Returns [V] the group that each photo is joined to."""
    alike = likeness(descriptors)
    pairs = likely_pairs(alike)
    groups = _match(database_path, descriptors, pairs, num_threads)
    if bridges := bridging_pairs(alike, groups, pairs):
        groups = _match(database_path, descriptors, bridges, num_threads)
    return groups


def _match(
    database_path: Path, descriptors: Sequence[np.ndarray], pairs: set[tuple[int, int]], num_threads: int
) -> np.ndarray:
    with pycolmap.Database.open(database_path) as database, progress_bar("Matching", "pairs", len(pairs)) as bar:
        for first, second in sorted(pairs):
            matches = match_descriptors(descriptors[first], descriptors[second], _MAX_RATIO)
            if len(matches) >= _MIN_MATCHES:
                database.write_matches(first + 1, second + 1, matches.astype(np.uint32))
            bar.update()
    # Matches that stay in place are a date stamp, or the room behind a turntable.
    options = pycolmap.TwoViewGeometryOptions(filter_stationary_matches=True, stationary_matches_max_error=1.0)
    options.min_num_inliers = _MIN_MATCHES
    options.ransac.mergedict({"random_seed": 0, "max_error": 3.0, "min_num_trials": 30, "max_num_trials": 1000})
    verifier = pycolmap.GeometricVerifierOptions(num_threads=num_threads)
    pycolmap.geometric_verification(database_path, verifier, two_view_geometry_options=options)
    with pycolmap.Database.open(database_path) as database:
        pair_ids, num_inliers = database.read_two_view_geometry_num_inliers()
    joined = [pycolmap.pair_id_to_image_pair(pair) for pair, count in zip(pair_ids, num_inliers, strict=True) if count]
    ends = np.array(joined, int).reshape(-1, 2).T - 1
    graph = csr_array((np.ones(len(joined)), tuple(ends)), (len(descriptors), len(descriptors)))
    return connected_components(graph, directed=False)[1]
