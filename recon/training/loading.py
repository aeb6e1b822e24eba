"""Rebuilding what a run trained.

Only values come from run.json. Classes and functions come from our configs, so loading a run never runs its code.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import MissingConfigException
from omegaconf import DictConfig

from recon.data.source import DataSource
from recon.errors import ReconError
from recon.geometry import PhotoScene, PointCloud
from recon.settings import SettingsError
from recon.training.method import Method
from recon.training.run_folder import RunFolder
from recon.training.stages import TRAINING_GROUPS, fingerprint

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TrainedRun:
    """A run whose training has ended. Opening it is quick, and needs no torch."""

    folder: RunFolder
    record: dict[str, Any]
    method: Method
    data_path: Path | None

    @classmethod
    def open(cls, folder: RunFolder, config_dir: Path, data_path: Path | None = None) -> TrainedRun:
        """`data_path` is where the run's input is now, if it has moved."""
        record = folder.read_record()
        stages = record.get("stages", {})
        if not any(stages.get(name, {}).get("done") for name in ("fit", "checkpoint")):
            raise ReconError(f"run={folder.path} has not finished training. Run its train.py command again.")
        stored = record.get("config", {}).get("model", {})
        try:
            method = _rebuild(_model_config(str(stored.get("name")), config_dir), stored)
        except ReconError as error:
            key = "model." if isinstance(error, SettingsError) else ""
            raise ReconError(
                f"{folder.record_path}: {key}{error} Use the version of recon that trained it, or train again."
            ) from error
        return cls(folder, record, method, data_path)

    def read_data(self) -> PointCloud | PhotoScene:
        """The input as it was trained on, in its own frame."""
        config, stages = self.record["config"], self.record["stages"]
        values = {key: value for key, value in config["data"].items() if key != "_target_"}
        path = values["path"] = self.data_path or Path(values["path"])
        if not path.exists():
            raise ReconError(f"The input of {self.folder.path} is not at {path}. Say where it is with data.path=PATH.")
        data = DataSource(**values).load(config["seed"])
        trained = stages.get("fit") or stages["checkpoint"]
        settings = [config[key] for key in TRAINING_GROUPS]
        if trained["inputs"] != fingerprint(data, settings):
            raise self._other_input()
        return data

    def restore(self, data: PointCloud | PhotoScene, device: torch.device) -> torch.nn.Module:
        """The trained representation of what `read_data` returned."""
        from recon.hardware import MemoryBudget
        from recon.training import checkpoints

        representation, _ = self.method.initialise(data, device, MemoryBudget.on(device, None))
        checkpoints.restore(representation, self.folder.checkpoint_path)
        return representation.eval()

    def _other_input(self) -> ReconError:
        return ReconError(
            f"{self.data_path or self.record['config']['data']['path']} is not what {self.folder.path} was trained on, "
            "or its run.json was edited. Give the original input with data.path=PATH, or train again."
        )


def _model_config(name: str, config_dir: Path) -> DictConfig:
    """The `model` group as train.py composes it."""
    unknown = ReconError(f"model={name} is unknown.")
    if not re.fullmatch(r"\w+", name):
        raise unknown
    in_app = GlobalHydra.instance().is_initialized()
    with nullcontext() if in_app else hydra.initialize_config_dir(str(config_dir), version_base="1.3"):
        try:
            return hydra.compose("train", [f"model='{name}'"]).model
        except MissingConfigException:
            raise unknown from None


def _rebuild(ours: DictConfig, stored: Mapping[str, Any]) -> Any:
    """The class that `ours` names, with the stored values. They never pass through Hydra, which would obey them."""
    target = hydra.utils.get_class(ours._target_)
    values = {key: value for key, value in stored.items() if key != "_target_"}
    for key, field in getattr(target, "model_fields", {}).items():
        if "ImportString" in repr(field):
            values.pop(key, None)
            values |= {key: ours[key]} if key in ours else {}
    for key, value in values.items():
        if isinstance(value, dict) and "_target_" in (ours.get(key) or ()):
            # The settings of another class, such as another search back end, would not fit ours.
            is_same = value.get("_target_") == ours[key]._target_
            values[key] = _rebuild(ours[key], value) if is_same else hydra.utils.instantiate(ours[key], _convert_="all")
    return target(**values)
