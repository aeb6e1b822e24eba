"""The train.py command: from an input to a mesh, in a run folder."""

from pathlib import Path
from typing import Any, Literal, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from pydantic import Field, PositiveFloat

from recon.cli.app import build, make_paths_absolute, run_app
from recon.settings import Settings
from recon.training.run_folder import RunFolder

_GROUPS = ("model", "loss", "trainer", "meshing", "protocol", "data")


class _TopLevel(Settings):
    preset: Literal["auto", "draft", "standard", "fine", "paper"]
    device: Literal["auto", "cpu", "cuda"]
    seed: int = Field(ge=0, lt=2**32)
    memory_gb: PositiveFloat | None


def main() -> None:
    run_app("train", _train)


def _train(cfg: DictConfig) -> float | None:
    make_paths_absolute(cfg)
    _TopLevel(**{key: cfg[key] for key in _TopLevel.model_fields})
    for group in _GROUPS:  # Mistakes are reported before the slow imports.
        build(cfg, group)

    import torch

    from recon.hardware import choose_device
    from recon.training.pipeline import Run

    folder, device = RunFolder(Path(HydraConfig.get().runtime.output_dir)), choose_device(cfg.device)
    if cfg.preset == "auto":
        cfg.preset = _automatic_preset(folder, device.type)
    torch.manual_seed(cfg.seed)
    config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
    return Run(config, folder, device, **{group: build(cfg, group) for group in _GROUPS}).complete()


def _automatic_preset(folder: RunFolder, device_type: str) -> str:
    """Chosen once: a run that goes on on another device keeps its numbers."""
    earlier = folder.read_record()["config"]["preset"] if folder.record_path.exists() else None
    if earlier in ("standard", "fine"):
        return earlier
    return "fine" if device_type == "cuda" else "standard"
