"""Running OpenMVS on a posed scene, as the peer of the photo models. Its programs are the user's own."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import open3d
import pycolmap
from PIL import Image

from recon.data.photos.neighbors import neighbor_views
from recon.geometry import Mesh, PhotoScene, PointCloud

_NUM_MATCHED = 4  # Neighbours of each photo, for the sparse points.


def write_colmap(scene: PhotoScene, folder: Path) -> None:
    """The photos, their given cameras, and the sparse points from which OpenMVS takes its depth ranges."""
    shutil.rmtree(folder, ignore_errors=True)
    images, sparse, database = folder / "images", folder / "sparse", folder / "database.db"
    images.mkdir(parents=True)
    sparse.mkdir()
    names = [f"{index:04d}.png" for index in range(len(scene.views))]
    for name, view in zip(names, scene.views, strict=True):
        Image.fromarray(view.read_photo().rgb).save(images / name, compress_level=1)
    pairs = {
        tuple(sorted((own, int(other)))) for own, row in enumerate(neighbor_views(scene, _NUM_MATCHED)) for other in row
    }
    (folder / "pairs.txt").write_text("".join(f"{names[first]} {names[second]}\n" for first, second in sorted(pairs)))

    pycolmap.logging.minloglevel = 2
    reader, extraction = pycolmap.ImageReaderOptions(), pycolmap.FeatureExtractionOptions()
    reader.camera_model, extraction.sift.max_num_features, extraction.sift.first_octave = "PINHOLE", 2000, 0
    pairing = pycolmap.ImportedPairingOptions()
    pairing.match_list_path = folder / "pairs.txt"
    mode = pycolmap.CameraMode.PER_IMAGE
    pycolmap.extract_features(database, images, camera_mode=mode, reader_options=reader, extraction_options=extraction)
    pycolmap.match_image_pairs(database, pairing_options=pairing)
    model = pycolmap.Reconstruction()
    with pycolmap.Database.open(database) as opened:
        for image in opened.read_all_images():
            ours, camera = scene.views[names.index(image.name)].camera, opened.read_camera(image.camera_id)
            camera.params = [*ours.focal, *ours.principal_point]
            opened.update_camera(camera)
            model.add_camera_with_trivial_rig(camera)
            posed = pycolmap.Image(name=image.name, camera_id=image.camera_id, image_id=image.image_id)
            model.add_image_with_trivial_frame(posed, pycolmap.Rigid3d(ours.world_to_camera[:3]))
    pycolmap.triangulate_points(model, database, images, sparse)


def commands(programs: Path, folder: Path) -> dict[str, tuple[list[str], Path]]:
    """Its two steps to a mesh, with default settings, and the file that each writes. Call `write_colmap` first."""
    common = ["--working-folder", str(folder), "--verbosity", "0"]
    interface = [str(programs / "InterfaceCOLMAP"), "-i", str(folder), "-o", "scene.mvs", *common]
    subprocess.run(interface, check=True, capture_output=True)
    return {
        "points": ([str(programs / "DensifyPointCloud"), "scene.mvs", *common], folder / "scene_dense.ply"),
        "mesh": ([str(programs / "ReconstructMesh"), "scene_dense.mvs", *common], folder / "scene_dense_mesh.ply"),
    }


def read_output(path: Path) -> Mesh | PointCloud:
    """Through Open3D, as our reader refuses the lists of views that its points carry."""
    found = open3d.io.read_triangle_mesh(path)
    vertices, faces = np.array(found.vertices), np.array(found.triangles)
    return Mesh(vertices, faces) if len(faces) else PointCloud(vertices)
