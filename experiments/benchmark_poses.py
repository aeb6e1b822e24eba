"""The time and the error of finding a posed scene's cameras again, from its photos alone.

python -m experiments.benchmark_poses SCENE [SCENE ...]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pycolmap

from experiments.measuring import machine
from recon.data.photos.layouts import find_camera_file, read_capture
from recon.data.photos.poses.mapping import placed_cameras, recover_model


def measure(scene: Path) -> dict[str, float]:
    """Errors are medians after the best similarity, positions as a share of the cameras' distance from their middle."""
    camera_file = find_camera_file(scene)
    assert camera_file is not None
    frames = [frame for frame in read_capture(camera_file).frames if frame.photo.is_file() and not frame.is_test]
    start, cpu_start = time.perf_counter(), time.process_time()
    model = recover_model([frame.photo for frame in frames])
    cost = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    cameras = placed_cameras(model)
    pairs = [(cameras[frame.photo.name], frame.camera) for frame in frames if frame.photo.name in cameras]
    found, given = np.array([(ours.center, theirs.center) for ours, theirs in pairs]).swapaxes(0, 1)
    move = pycolmap.estimate_sim3d(found, given)
    assert move is not None
    turns = [
        pycolmap.Rotation3d(ours.rotation @ (theirs.rotation @ move.rotation.matrix()).T) for ours, theirs in pairs
    ]
    radius = np.linalg.norm(given - given.mean(axis=0), axis=1).mean()
    return {
        "photos": len(frames),
        "placed": len(pairs),
        **cost,
        "position_error_percent": 100 * np.median(np.linalg.norm(move * found - given, axis=1)) / radius,
        "rotation_error_degrees": np.degrees(np.median([turn.angle() for turn in turns])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, nargs="+")
    options = parser.parse_args()
    print(machine())
    for scene in options.scenes:
        print(scene.name, {key: round(float(value), 2) for key, value in measure(scene).items()}, flush=True)
