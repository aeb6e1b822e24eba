"""Whole runs of the photo models, cut short, so that the start, the mesh and the texture are most of the time."""

from functools import partial
from pathlib import Path

from experiments.features import Commands, Feature
from experiments.features.knots import knot_photos
from experiments.measuring import TRAIN


def _train(model: str, inputs: Path, num_photos: int) -> Commands:
    folder = knot_photos(inputs, num_photos)
    return {"command": [TRAIN, f"model={model}", "preset=draft", "trainer.max_steps=50", f"data.path='{folder}'"]}


def _sweep(inputs: Path, num_seeds: int) -> Commands:
    settings = "preset=draft", "trainer.max_steps=10", f"data.path='{knot_photos(inputs, 16, 400)}'"
    return {"sweep": [TRAIN, "-m", "model=cvt,sparse_voxels", f"seed=range({num_seeds})", *settings]}


FEATURES = (
    Feature("A draft of 50 steps, CVT", "photos", 12, 50, partial(_train, "cvt")),
    Feature("A draft of 50 steps, voxels", "photos", 12, 50, partial(_train, "sparse_voxels")),
    Feature("Both for 10 steps, on 16 photos", "seeds", 1, 1, _sweep),
)
