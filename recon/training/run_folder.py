"""A run's folder, and the record in its run.json."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from recon.errors import ReconError
from recon.files import write_json

FORMAT_VERSION = 1


class RunFolder:
    """The files of one run. None refers to the folder by its path, so it can be moved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.mesh_path = path / "mesh.ply"
        self.metrics_path = path / "metrics.json"
        self.preview_path = path / "preview.png"
        self.checkpoint_path = path / "checkpoints" / "last.ckpt"
        self.tensorboard_path = path / "tensorboard"

    def read_record(self) -> dict[str, Any]:
        """The content of run.json. Its `config` is the run's resolved config, with absolute paths."""
        try:
            record = json.loads(self.record_path.read_bytes())
            version = int(record["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ReconError(
                f"{self.path} is not a run folder: its run.json is missing or damaged. "
                "Give a folder that train.py wrote, or a new one to train in."
            ) from error
        if version > FORMAT_VERSION:
            raise ReconError(f"{self.path} was written by a newer recon (format {version}). Upgrade to open it.")
        return record

    def require_mesh(self) -> None:
        """Refuse a run whose mesh is missing, or is left from other settings than those of its record."""
        if not (self.read_record().get("stages", {}).get("mesh", {}).get("done") and self.mesh_path.exists()):
            raise ReconError(f"{self.path} has no finished mesh. Run its train.py command again.")

    def require_writable(self, inputs: Iterable[Path]) -> None:
        """Refuse to replace a file that no run wrote, or that this run reads."""
        outputs = (self.mesh_path, self.metrics_path, self.preview_path, self.checkpoint_path)
        resolved_inputs, is_run = {path.resolve() for path in inputs}, self.record_path.exists()
        for path in outputs:
            if path.exists() and (not is_run or path.resolve() in resolved_inputs):
                raise ReconError(f"This run would replace {path}. Choose another hydra.run.dir.")

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(self.record_path, {"format_version": FORMAT_VERSION, **record})
