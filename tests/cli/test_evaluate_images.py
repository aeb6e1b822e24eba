"""protocol=images, on runs of a model whose renders are its photos plus a known error."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from recon.config_folder import CONFIG_DIR
from recon.data.photos.generated import Studio, orbit_cameras
from recon.data.photos.pyramid import resize
from recon.geometry import Mesh
from recon.geometry.render import Render
from recon.geometry.writing import write_geometry
from recon.representations.photo_model import PhotoModel
from recon.training.photo_method import PhotoMethod
from tests import shapes
from tests.cli.test_train import refusal as training_refusal
from tests.cli.test_train import train
from tests.data.photos.writers import colmap_text
from tests.evaluation import command

pytest.importorskip("kornia")

BALL = trimesh.creation.icosphere(2)
MODEL = """# @package _global_
defaults:
  - /loss: [leave_one_out]
  - /meshing/photos
model:
  _target_: tests.cli.test_evaluate_images.CopyingMethod
  name: copying
  megapixels: 0.002
  doublings: []
  crop_margin: null
  pairs_per_step: 1
  num_neighbors: 1
  learning_rates: {}
trainer:
  max_steps: 1
"""


class CopyingModel(PhotoModel):
    """Wrong by `errors[view_index]`, or by the last of them without an index."""

    def __init__(self, scene):
        super().__init__(scene)
        self.register_buffer("errors", torch.zeros(0))

    def render(self, camera, view_index=None):
        (view,) = (v for v in self.scene.views + self.scene.held_out if np.allclose(v.camera.center, camera.center))
        rgb = torch.tensor(resize(view.read_photo(), camera.size).rgb) / 255
        error = self.errors[-1 if view_index is None else view_index]
        return Render(camera, rgb + torch.where(rgb < 0.5, error, -error), *[None] * 5)


class CopyingMethod(PhotoMethod):
    def build(self, scene, device, budget):
        return CopyingModel(scene)

    def learner(self, representation, losses, seed):
        decibels = torch.tensor([*range(30, 30 + len(representation.scene.views)), 20])
        representation.replace_tensors(errors=10 ** (decibels / -20))

    def surface(self, model, settings, budget):
        return torch.tensor(0.4 * BALL.vertices).float(), torch.tensor(BALL.faces).int()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds photos, configs, a `run` that held out 000.png and 004.png, and a `full` one with no masks."""
    root = tmp_path_factory.mktemp("images")
    shutil.copytree(CONFIG_DIR, root / "configs")
    (root / "configs/model/copying.yaml").write_text(MODEL)
    studio = Studio(Mesh(np.array(BALL.vertices), np.array(BALL.faces)))
    colmap_text(root / "photos", [(c, studio.photograph(c)) for c in orbit_cameras(np.zeros(3), 1, 8, (96, 72))])
    for name, option in (("run", "data.hold_out_every=4"), ("full", "data.masks=false")):
        options = (option, "meshing.keep_unseen=true", "~export", "~report", f"--config-dir={root / 'configs'}")
        train(root / name, root / "photos", "model=copying", *options)
    return root


def arguments(root, overrides, run):
    return (
        "protocol=images",
        f"run={root / run}",
        "protocol.lpips=false",
        *overrides,
        f"--config-dir={root / 'configs'}",
    )


@pytest.fixture
def evaluate(root, tmp_path):
    return lambda *overrides, run="run": command.evaluate(tmp_path / "out", *arguments(root, overrides, run))


@pytest.fixture
def refusal(root, tmp_path):
    return lambda *overrides, run="run": command.refusal(tmp_path / "out", *arguments(root, overrides, run))


def psnrs(metrics):
    return {name: round(scores["psnr"], 2) for name, scores in metrics["views"].items()}


def edited(root, folder, edit):
    """A copy of the run, after `edit` has changed its record."""
    shutil.copytree(root / "run", folder)
    record = json.loads((folder / "run.json").read_text())
    edit(record)
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def test_held_out_views_are_scored_at_the_final_level(evaluate, tmp_path, capsys):
    metrics = evaluate()
    assert psnrs(metrics) == {"000.png": 20, "004.png": 20}
    assert 0 < metrics["ssim"] < 0.99
    assert (metrics["protocol"]["level"], metrics["warnings"]) == (1, [])
    assert Image.open(tmp_path / "out/renders/004.png").size == (2 * 48, 36)
    assert "on 2 held-out views at level 1, within masks eroded by 2" in capsys.readouterr().out


def test_training_views_have_their_own_colours_and_replace_earlier_figures(evaluate, tmp_path):
    evaluate()
    metrics = evaluate("protocol.views=[005,001.png,000.png,001]", "protocol.level=0")
    assert psnrs(metrics) == {"000.png": 20, "001.png": 30, "005.png": 33}
    assert metrics["psnr"] == pytest.approx(83 / 3, abs=0.01)
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "out/renders").iterdir()}
    assert sizes == dict.fromkeys(metrics["views"], (2 * 96, 72))


@pytest.mark.parametrize(("views", "count"), [("held_out", 2), ("training", 6), ("all", 8), ("003.png", 1)])
def test_groups_of_views(evaluate, tmp_path, views, count):
    assert len(evaluate(f"protocol.views={views}", "protocol.figures=false")["views"]) == count
    assert not (tmp_path / "out/renders").exists()


def test_without_held_out_views_it_says_that_it_scores_the_training_views(evaluate, refusal):
    assert "data.hold_out_every" in refusal("protocol.views=held_out", run="full")
    metrics = evaluate("protocol.mask_erosion=100", run="full")
    assert len(metrics["views"]) == 8
    assert "training views" in metrics["warnings"][0]


def test_a_missing_extra_is_an_error_only_when_asked_for(evaluate, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    assert "recon-surfaces[lpips]" in refusal("protocol.lpips=true")
    metrics = evaluate("protocol.lpips=null")
    assert "lpips" not in metrics
    assert "recon-surfaces[lpips]" in metrics["warnings"][0]


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("protocol.views=[001.png,nine.png]", "protocol.views: nine.png names no view"),
        ("protocol.views=[]", "protocol.views="),
        ("protocol.level=3", "protocol.level=3 leaves 9 pixels"),
        ("protocol.mask_erosion=40", "protocol.mask_erosion=40 leaves nothing"),
        ("mesh=any.ply", "no use for mesh="),
        ("data.masks=false", "no use for data.masks="),
        ("data.path=absent", "is not at"),
        ("run=null", "Give run=RUN_DIR"),
    ],
)
def test_mistakes_are_explained(refusal, override, phrase):
    assert phrase in refusal(override)


def test_a_run_of_points_is_refused(refusal, tmp_path):
    points, normals = shapes.torus(500)
    write_geometry(tmp_path / "torus.ply", points, normals=normals)
    train(tmp_path / "points", tmp_path / "torus.ply")
    assert "made from points" in refusal(run=tmp_path / "points")


def test_an_unfinished_run_is_refused(root, refusal, tmp_path):
    run = edited(root, tmp_path / "run", lambda record: record.update(stages={"fit": {"done": False}}))
    assert "has not finished training" in refusal(run=run)


def test_training_refuses_the_protocol_before_any_work(root, tmp_path):
    assert "eval.py run=RUN_DIR protocol=images" in training_refusal(tmp_path, root / "photos", "protocol=images")
    assert not (tmp_path / "run.json").exists()


def test_moved_photos_are_accepted_but_not_others(root, evaluate, refusal, tmp_path):
    def use_copy(record):
        record["config"]["data"]["path"] = str(tmp_path / "photos")

    shutil.copytree(root / "photos", tmp_path / "photos")
    moved = evaluate(f"data.path={tmp_path / 'photos'}")
    assert psnrs(moved) == {"000.png": 20, "004.png": 20}
    shutil.rmtree(tmp_path / "out")
    for path in (tmp_path / "photos/masks").iterdir():
        Image.fromarray(np.pad(np.full((20, 20), 255, np.uint8), [(26, 26), (38, 38)])).save(path)
    assert "is not what" in refusal(f"data.path={tmp_path / 'photos'}")
    assert "is not what" in refusal(run=edited(root, tmp_path / "run", use_copy))
