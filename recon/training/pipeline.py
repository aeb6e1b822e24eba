"""A run: read, initialise, fit, mesh, score. A stage whose result is in the folder is skipped."""

import logging
import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch

import recon
from recon.data.geometry_files import read_geometry
from recon.data.source import DataSource
from recon.errors import ReconError
from recon.files import write_json
from recon.geometry import Mesh, Similarity
from recon.hardware import MemoryBudget, describe, peak_memory_gb
from recon.losses.term import LossTerm
from recon.meshing.settings import MeshingSettings
from recon.training import board, checkpoints
from recon.training.method import Method
from recon.training.run_folder import RunFolder
from recon.training.scoring import Protocol, summarise
from recon.training.stages import TRAINING_GROUPS, Stages, fingerprint
from recon.training.trainer_settings import TrainerSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One input, one method, one folder. `config` is the resolved config from which the rest was built."""

    config: dict[str, Any]
    folder: RunFolder
    device: torch.device
    data: DataSource
    model: Method
    loss: dict[str, LossTerm]
    trainer: TrainerSettings
    meshing: MeshingSettings
    protocol: Protocol

    def complete(self) -> float | None:
        """Do what is left to do and print a summary. Returns the headline score, if there is a reference."""
        self.folder.require_writable(path for path in (self.data.path, self.protocol.reference) if path)
        stages = Stages(self.folder, self.config)
        versions = {name: version(name) for name in ("torch", "quadrants", "numpy", "pytorch-lightning")}
        stages.record["versions"] = {"recon": recon.__version__, "python": platform.python_version(), **versions}
        stages.record["device"] = describe(self.device)
        log.info(f"{self.model.name}, preset {self.config['preset']}, on {describe(self.device)}")
        try:
            mesh, metrics = self._run_stages(stages)
        except BaseException as error:
            with suppress(ReconError):  # A full disk must not hide the first error.
                stages.close("failed" if isinstance(error, Exception) else "interrupted", error=str(error))
            raise
        stages.close("finished", peak_memory_gb=peak_memory_gb(self.device))

        print(f"Mesh: {self.folder.mesh_path} ({len(mesh.vertices):,} vertices, {len(mesh.faces):,} faces)")
        print(f"Picture: {self.folder.preview_path}")
        print(summarise(metrics) if metrics else "Not scored, as there is no reference.")
        parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.seconds.items())
        print(f"Seconds: {sum(stages.seconds.values()):.1f} ({parts})")
        return metrics.get(self.protocol.headline)

    def _run_stages(self, stages: Stages) -> tuple[Mesh, dict[str, Any]]:
        budget = MemoryBudget.on(self.device, self.config["memory_gb"])
        with stages.timed("read"):
            scorer = self.protocol.prepare()
            data = self.data.load(self.config["seed"])
            fitted = fingerprint(data, [self.config[group] for group in TRAINING_GROUPS])
        self._protect_training(stages, fitted)

        meshed = fingerprint(fitted, self.config["meshing"], self.config["memory_gb"])
        if stages.finished("mesh", meshed) and self.folder.mesh_path.exists():
            log.info("The mesh is up to date.")
            mesh = read_geometry(self.folder.mesh_path)
            assert isinstance(mesh, Mesh)
        else:
            with stages.timed("initialise"):
                try:
                    representation, frame = self.model.initialise(data, self.device, budget)
                except ReconError as error:
                    raise ReconError(f"{self.data.path}: {error}") from error
            del data
            stages.forget("mesh")
            self._fit(stages, fitted, representation, frame)
            with stages.running("mesh", meshed):
                mesh = self.model.mesh(representation, frame, self.meshing, budget)
                mesh.save(self.folder.mesh_path)
                stages.forget("score")
                for stale in (self.folder.metrics_path, self.folder.preview_path):
                    stale.unlink(missing_ok=True)
        if not (stages.finished("preview", meshed) and self.folder.preview_path.exists()):
            with stages.running("preview", meshed):
                board.show_mesh(self.folder, mesh, self.device)

        reference = scorer and scorer.reference_path.stat()
        scored = fingerprint(meshed, self.config["protocol"], reference and (reference.st_size, reference.st_mtime))
        if not stages.finished("score", scored):
            with stages.running("score", scored):
                # Also in the record, since eval.py may be told to write its own metrics.json here.
                stages.record["metrics"] = scorer.score(mesh, self.folder.path) if scorer else {}
                board.show_scores(self.folder, stages.record["metrics"], stages.seconds)
        write_json(self.folder.metrics_path, stages.record["metrics"])
        return mesh, stages.record["metrics"]

    def _protect_training(self, stages: Stages, fitted: str) -> None:
        if stages.began("fit") and not stages.began("fit", fitted) and self.folder.checkpoint_path.exists():
            before = stages.previous["config"]
            changed = [group for group in TRAINING_GROUPS if before.get(group) != self.config[group]] or ["data"]
            raise ReconError(
                f"{self.folder.path} was trained with another {' and '.join(changed)}, and going on would discard "
                "that training. Use the settings in its run.json, or another hydra.run.dir."
            )

    def _fit(self, stages: Stages, fitted: str, representation: torch.nn.Module, frame: Similarity) -> None:
        path = self.folder.checkpoint_path
        if stages.finished("fit", fitted) and path.exists():
            checkpoints.restore(representation, path)
        elif learner := self.model.learner(representation, self.loss, self.config["seed"]):
            from recon.training.fitting import fit

            if not stages.began("fit", fitted):
                path.unlink(missing_ok=True)  # That of an untrained run, which cannot be resumed.
                stages.forget("checkpoint")
            with stages.running("fit", fitted):
                fit(learner, self.trainer, self.folder, frame, self.device)
        elif not (stages.finished("checkpoint", fitted) and path.exists()):
            stages.forget("fit")
            with stages.running("checkpoint", fitted):
                checkpoints.save_checkpoint(path, checkpoints.untrained(representation), frame)
