"""Each layout, written from its specification. A writer takes a folder and pairs of a camera and a photo."""

import json

import numpy as np
import pycolmap
from PIL import Image
from scipy.spatial.transform import Rotation

from recon.geometry import Similarity

SCALE_MAT = np.array([[60.0, 0, 0, 30], [0, 60, 0, -20], [0, 0, 60, 600], [0, 0, 0, 1]])


def save(path, *channels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.dstack(channels).squeeze()).save(path, "png")


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(" ".join(map(str, np.ravel(line))) + "\n" for line in lines))


def opencv_intrinsics(camera):
    return camera.intrinsics - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]


def projection(camera):
    return opencv_intrinsics(camera) @ camera.world_to_camera[:3]


def idr_cameras(folder, shots, name="cameras.npz"):
    matrices = {
        f"world_mat_{i}": np.vstack([-3 * projection(camera), [0, 0, 0, 1]]) for i, (camera, _) in enumerate(shots)
    }
    np.savez(folder / name, scale_mat_0=SCALE_MAT, **matrices)


def idr(folder, shots):
    for index, (_, photo) in enumerate(shots):
        save(folder / f"image/{index}.png", photo.rgb)
        save(folder / f"mask/{index:03d}.png", photo.mask)
    (folder / "image/._0.png").touch()
    idr_cameras(folder, shots, "cameras_sphere.npz")


def colmap_model(folder, cameras, points=()):
    model = folder / "sparse/0"
    intrinsics, poses = [], []
    for index, camera in enumerate(cameras):
        key = 100 - 3 * index
        intrinsics.append([key, "PINHOLE", *camera.size, *camera.focal, *camera.principal_point])
        x, y, z, w = Rotation.from_matrix(camera.rotation).as_quat()
        poses += [[key, w, x, y, z, *camera.world_to_camera[:3, 3], key, f"{index:03d}.png"], []]
    write(model / "cameras.txt", *intrinsics)
    write(model / "images.txt", *poses)
    write(model / "points3D.txt", *([str(i + 1), *point, 9, 9, 9, 0] for i, point in enumerate(points)))


def colmap_text(folder, shots):
    colmap_model(folder, [camera for camera, _ in shots])
    for index, (_, photo) in enumerate(shots):
        save(folder / f"images/{index:03d}.png", photo.rgb)
        save(folder / f"masks/{index:03d}.png.png", photo.mask)


def colmap_binary(folder, shots):
    colmap_text(folder, shots)
    model = pycolmap.Reconstruction(folder / "sparse/0")
    for path in (folder / "sparse/0").iterdir():
        path.unlink()
    model.write_binary(folder / "sparse")


def dtu_for_splatting(folder, shots):
    to_unit_sphere = Similarity(60.0, (30, -20, 600)).inverse()
    colmap_model(folder, [camera.transformed(to_unit_sphere) for camera, _ in shots])
    for index, (_, photo) in enumerate(shots):
        save(folder / f"images/{index:03d}.png", photo.rgb, photo.mask)
        save(folder / f"mask/{index:03d}.png", np.pad(photo.mask, 4))
    idr_cameras(folder, shots)


def tanks_and_temples_in_own_frame(folder, shots):
    colmap_text(folder, shots)
    model = pycolmap.Reconstruction(folder / "sparse/0")
    model.transform(pycolmap.Sim3d(0.02, pycolmap.Rotation3d(np.array([0.3, -1, 2])), np.array([1.0, 2, 3])))
    model.write_text(folder / "sparse/0")
    poses = [np.linalg.inv(camera.world_to_camera) for camera, _ in shots]
    poses[3] = np.eye(4)
    write(folder / "Barn_COLMAP_SfM.log", *(line for i, pose in enumerate(poses) for line in ([i, i, 0], *pose)))


def dtu(folder, shots):
    for number, (camera, photo) in enumerate(shots, 1):
        save(folder / f"Rectified/scan9/rect_{number:03d}_3_r5000.png", photo.rgb)
        save(folder / f"Rectified/scan9/rect_{number:03d}_0_r5000.png", photo.rgb // 2)
        path = folder / f"SampleSet/MVS Data/Calibration/cal18/pos_{number:03d}.txt"
        write(path, *projection(camera.resized((1600, 1200))))


def mvsnet(folder, shots):
    for index, (camera, photo) in enumerate(shots):
        save(folder / f"blended_images/{index:08d}.png", photo.rgb)
        save(folder / f"blended_images/{index:08d}_masked.png", photo.rgb * (photo.mask[..., None] > 127))
        lines = ["extrinsic", *camera.world_to_camera, "", "intrinsic", *opencv_intrinsics(camera), "", [1, 0.1]]
        write(folder / f"cams/{index:08d}_cam.txt", *lines)


def middlebury(folder, shots):
    lines = []
    for index, (camera, photo) in enumerate(shots):
        save(folder / f"ring{index:04d}.png", photo.rgb)
        numbers = [*opencv_intrinsics(camera).flat, *camera.rotation.flat, *camera.world_to_camera[:3, 3]]
        lines.append([f"ring{index:04d}.png", *numbers])
    write(folder / "ring_par.txt", len(shots), *lines)


def strecha(folder, shots):
    for index, (camera, photo) in enumerate(shots):
        save(folder / f"images/{index:04d}.png", photo.rgb)
        large = camera.resized((3072, 2304))
        lines = [*opencv_intrinsics(large), [0, 0, 0], *camera.rotation.T, camera.center, large.size]
        write(folder / f"gt_dense_cameras/{index:04d}.png.camera", *lines)


def transforms(folder, shots, name="transforms.json", **shared_keys):
    frames = []
    for index, (camera, photo) in enumerate(shots):
        stem = f"{name[:-5]}/{index:03d}"
        save(folder / f"{stem}.png", photo.rgb, photo.mask)
        pose = np.linalg.inv(camera.world_to_camera) * [1, -1, -1, 1]
        values = [*camera.focal, *camera.principal_point, *map(float, camera.size)]
        keys = dict(zip(["fl_x", "fl_y", "cx", "cy", "w", "h"], values, strict=True))
        frames.append({"file_path": f"./{stem}", "transform_matrix": pose.tolist(), **keys})
    (folder / name).write_text(json.dumps({"camera_angle_x": 1, "fl_x": 1, "frames": frames[::-1], **shared_keys}))


WITH_MASKS = [idr, colmap_text, colmap_binary, dtu_for_splatting, tanks_and_temples_in_own_frame, mvsnet, transforms]
ALL = [*WITH_MASKS, dtu, middlebury, strecha]
