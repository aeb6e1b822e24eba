"""evaluation.json: to a job of eval.py what run.json is to one of train.py."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from recon.errors import ReconError
from recon.files import write_json
from recon.training.runs.run_folder import RunFolder
from recon.training.runs.stages import fingerprint


class Evaluation:
    """Its record has the overrides of the run that it scores as well as its own, so that tables can place it."""

    def __init__(self, output_dir: Path, cfg: DictConfig, overrides: list[str]) -> None:
        self._path, self._metrics_path = output_dir / "evaluation.json", output_dir / "metrics.json"
        self._settings = OmegaConf.to_container(cfg)
        self._files = [Path(cfg[key]) for key in ("mesh", "trajectory") if cfg[key]]
        trained: dict[str, Any] = {}
        if cfg.run:
            run = RunFolder(Path(cfg.run))
            self._files += [run.mesh_path, run.checkpoint_path]
            with suppress(ReconError):  # Scoring reports it.
                trained = run.read_record()
        if "overrides" in trained:
            overrides = [*trained["overrides"], *(item for item in overrides if not item.startswith("run="))]
        model = trained.get("config", {}).get("model", {}).get("name", "")
        self.record: dict[str, Any] = {
            "overrides": overrides,
            "choices": {"data": trained.get("choices", {}).get("data")},
            "config": {"model": {"name": model}},
        }

    def resume(self) -> bool:
        """Take over an earlier result of the same settings and files, if there is one."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier = json.loads(self._path.read_bytes())
            if earlier["inputs"] == self._inputs(earlier["metrics"]) and self._metrics_path.exists():
                self.record = earlier
                return True
        return False

    def finish(self, metrics: dict[str, Any], headline: str) -> None:
        self.record["config"]["protocol"] = {"name": metrics["protocol"]["name"]}
        self.record |= {"inputs": self._inputs(metrics), "headline": headline, "metrics": metrics}
        write_json(self._path, {"status": "finished", **self.record})

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with suppress(ReconError):  # A full disk must not hide the first error.
                write_json(self._path, {"status": "failed", **self.record, "error": str(error)})
            raise

    def _inputs(self, metrics: dict[str, Any]) -> str:
        reference = [Path(path)] if (path := metrics["protocol"].get("reference")) else []
        stats = (path.stat() for path in self._files + reference if path.exists())
        return fingerprint(self._settings, [(stat.st_size, stat.st_mtime_ns) for stat in stats])
