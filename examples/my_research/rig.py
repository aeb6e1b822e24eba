"""A rig that saves rig.json, and NAME.png and NAME.mask.png for each of its cameras."""

import json

import numpy as np

from recon import Camera
from recon.data.photo_source import PhotoSource
from recon.data.photos.capture import Capture, Frame


class RigSource(PhotoSource):
    def read_capture(self) -> Capture:
        frames = []
        for name, entry in json.loads((self.path / "rig.json").read_bytes()).items():
            intrinsics, pose = np.array(entry["intrinsics"]), np.array(entry["camera_to_world"])
            camera = Camera(
                rotation=pose[:3, :3].T,
                center=pose[:3, 3],
                focal=intrinsics.diagonal()[:2],
                principal_point=intrinsics[:2, 2],
                size=(entry["width"], entry["height"]),
            )
            frames.append(Frame(self.path / f"{name}.png", camera, mask=self.path / f"{name}.mask.png"))
        return Capture(frames)
