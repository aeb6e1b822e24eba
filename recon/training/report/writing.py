"""From a run to its pictures and its page."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import yaml
from PIL import Image

from recon.files import write_whole
from recon.geometry.stance import Stance
from recon.representations.photo_model import PhotoModel
from recon.training import board
from recon.training.photo_method import PhotoMethod
from recon.training.preview import picture, simplified, with_color_bar
from recon.training.report import names
from recon.training.report.charts import curve_charts, precision_recall_chart
from recon.training.report.coats import deviation_coat, error_coat
from recon.training.report.comparisons import comparisons
from recon.training.report.pages import data_url, scene_name, write_page
from recon.training.report.scalars import read_scalars
from recon.training.report.turntable import write_turntable
from recon.training.report.view_data import view_data

if TYPE_CHECKING:
    from recon.training.report.stage import Report
    from recon.training.run import Run

_MAX_VERTICES = 150_000  # About 2 MB of the page.


def write_report(run: Run, settings: Report) -> None:
    folder, record = run.folder, run.stages.record
    scene, compared = None, []
    if isinstance(run.method, PhotoMethod):
        model, scene = run.trained[0], run.data
        assert isinstance(model, PhotoModel)
        compared = comparisons(model, run.method.final_level(model.scene))
    stance = Stance.of([view.camera for view in scene.views] if scene else [], settings.up)

    light = simplified(run.mesh, _MAX_VERTICES)
    preview = picture(light, stance, run.device)
    _write_png(folder.path / names.PREVIEW, preview)
    board.show_mesh(folder, light, preview)
    if settings.turntable:
        path = folder.path / names.TURNTABLE
        write_turntable(path, run.mesh, stance, run.device, settings.turntable_size, settings.turntable_seconds)

    coats, precision_recall = [], None
    if record["metrics"] and folder.errors_path.exists():
        errors, units = dict(np.load(folder.errors_path)), record["metrics"]["protocol"]["units"]
        coats.append(error_coat(light, errors["points"], errors["accuracy"], float(errors["threshold"]), units))
        precision_recall = precision_recall_chart(
            errors["accuracy"], errors["completeness"], errors["threshold"], units
        )
    if light.deviations is not None:
        coats.append(coat := deviation_coat(light.deviations))
        image = picture(replace(light, colors=coat.colors), stance, run.device)
        _write_png(folder.path / names.DEVIATION, with_color_bar(image, coat.palette, coat.low, coat.high))

    files = [*sorted(run.stages.files()), folder.record_path.name]
    write_page(
        folder.path / names.PAGE,
        "report.html",
        title=scene_name(record),
        record=record,
        config=yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
        mesh=run.mesh,
        light=light,
        scene=scene,
        coats=coats,
        view=view_data(light, coats, scene, stance),
        preview=data_url(preview),
        comparisons=compared,
        precision_recall=precision_recall,
        curves=curve_charts(read_scalars(folder.tensorboard_path)) if run.stages.began("fit") else [],
        seconds={stage: seconds for stage, seconds in record["seconds"].items() if stage != "report"},
        files=[name for name in files if name != names.PAGE and (folder.path / name).is_file()],
    )


def _write_png(path: Path, image: np.ndarray) -> None:
    with write_whole(path) as file:
        Image.fromarray(image).save(file, "png", compress_level=1)
