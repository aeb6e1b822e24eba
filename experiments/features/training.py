"""Whole runs of the photo models, cut to 50 steps, so that the start, the mesh and the texture are most of the time."""

from functools import partial
from pathlib import Path

from experiments.features import Commands, Feature, made_once
from experiments.measuring import TRAIN
from recon.data.shapes import ribbed_knot


def _train(model: str, inputs: Path, num_photos: int) -> Commands:
    from recon.data.photos.generated import write_photo_scene

    write = partial(write_photo_scene, mesh=ribbed_knot(), num_views=num_photos, size=(640, 480), supersampling=1)
    folder = made_once(inputs / f"knot-{num_photos}", write)
    return {"command": [TRAIN, f"model={model}", "preset=draft", "trainer.max_steps=50", f"data.path='{folder}'"]}


FEATURES = tuple(
    Feature(f"A draft of 50 steps, {model}", "photos", 12, 50, partial(_train, model))
    for model in ("cvt", "sparse_voxels")
)
