"""Running the toy model, and reading what a run left."""

import json
from contextlib import contextmanager
from unittest import mock

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.cli.test_train import command
from tests.cli.toy.method import CONFIG, Toy, knot


def toy_arguments(tmp_path):
    if not (path := tmp_path / "knot.ply").exists():
        knot().save(path)
    return *CONFIG, f"data.path={path}", "data.num_points=100"


def train(tmp_path, *overrides):
    command(*toy_arguments(tmp_path), f"hydra.run.dir={tmp_path / 'run'}", *overrides)


@contextmanager
def untroubled():
    with mock.patch.object(Toy, "reach", autospec=True) as reach:
        yield reach


def record(folder):
    return json.loads((folder / "run.json").read_text())


def saved_steps(folder):
    checkpoint = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["state_dict"]["representation.steps"] == checkpoint["global_step"]
    return checkpoint["global_step"]


def curve(folder, tag="loss/total"):
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]
