"""The `protocol` group of the config: finding and reading a reference, and writing the scores against it.

recon.evaluation needs torch, so it is imported only once the settings have been accepted.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from recon.data.geometry_files import read_geometry
from recon.errors import ReconError
from recon.evaluation.result import Result
from recon.evaluation.surfaces import Surface, is_empty, stored_points, used_points
from recon.files import write_json
from recon.settings import Settings

Evaluate = Callable[[Surface], Result]


class Protocol(Settings):
    """What every protocol is given. The files in configs/protocol describe each setting."""

    headline: ClassVar[str] = "chamfer"
    # Where the benchmark keeps a scene's reference, under the root. The first that exists is taken.
    layouts: ClassVar[tuple[str, ...]]

    name: str
    reference: Path | None = None
    root: Path | None = None
    scene: str | None = Field(default=None, coerce_numbers_to_str=True)
    seed: NonNegativeInt = 0
    figures: bool = True

    def prepare(self, *, required: bool = False) -> "Scorer | None":
        """Read and check the reference. If none is known, return None, or refuse if it is `required`."""
        candidates = self._candidates() if self.root and self.scene else []
        path = self.reference or next((path for path in candidates if path.is_file()), None)
        if path is not None:
            reference = read_geometry(path)
            _require_finite(reference, str(path))
            if is_empty(reference) or not np.ptp(stored_points(reference), axis=0).any():
                raise ReconError(f"{path} has no extent, so it cannot be a reference. Give the true surface.")
            return Scorer(self, path, self._bind(reference, path))
        if not required:
            return None
        if candidates:
            missing = " or ".join(map(str, candidates))
            raise ReconError(
                f"protocol={self.name} finds no {missing}. "
                "Check data.root and data.scene, or give reference=FILE."
            )
        raise ReconError(
            "There is no reference to score against. Give reference=FILE, or data.root and data.scene."
        )

    def _candidates(self) -> list[Path]:
        return [Path(self.root or "", layout.format(scene=self.scene)) for layout in self.layouts]

    @abstractmethod
    def _bind(self, reference: Surface, path: Path) -> Evaluate:
        """Read whatever else the protocol needs, given the reference and where it lies."""


class PointsProtocol(Protocol):
    layouts = ("{scene}/pointcloud.npz",)

    name: Literal["points"] = "points"
    samples: int = Field(default=100_000, ge=1, le=20_000_000)
    threshold: PositiveFloat = 0.01
    size: PositiveFloat | None = None
    occupancy: Path | None = None

    def _bind(self, reference: Surface, path: Path) -> Evaluate:
        from recon.evaluation.benchmark_files import read_occupancy
        from recon.evaluation.points import score_points

        size = max(float(np.ptp(coordinate)) for coordinate in used_points(reference).T)
        occupancy = self.occupancy
        if path.name == "pointcloud.npz":
            if abs(size - 1) < 0.05:  # ShapeNet's shapes have the size 1, which their samples fall short of.
                size = 1.0
            if occupancy is None and path.with_name("points.npz").exists():
                occupancy = path.with_name("points.npz")
        return partial(
            score_points,
            reference=reference,
            size=self.size or size,
            threshold=self.threshold,
            num_samples=self.samples,
            seed=self.seed,
            occupancy=read_occupancy(occupancy) if occupancy else None,
        )


@dataclass(frozen=True)
class Scorer:
    """A protocol whose reference has been read."""

    protocol: Protocol
    reference_path: Path
    evaluate: Evaluate

    def score(self, mesh: Surface, output_dir: Path, *, source: Path | None = None) -> dict[str, Any]:
        """Score a mesh or a cloud, read from `source` if from a file; write metrics.json and the figures.

        Returns:
            The content of metrics.json: the scores by name, `protocol` (its record) and `warnings`.
        """
        _require_finite(mesh, str(source or "The mesh"))
        result = self.evaluate(mesh)
        settings = self.protocol.model_dump(mode="json", exclude={"root", "figures"})
        record = {**settings, "reference": str(self.reference_path), "units": result.units, **result.details}
        metrics = {**result.scores, "protocol": record, "warnings": result.warnings}
        if source:
            metrics["mesh"] = str(source)
        self._write_figures(result, output_dir)
        write_json(output_dir / "metrics.json", metrics)
        return metrics

    def _write_figures(self, result: Result, output_dir: Path) -> None:
        paths = [output_dir / name for name in ("accuracy.ply", "completeness.ply", "precision_recall.png")]
        if not self.protocol.figures or result.comparison is None:
            return
        from recon.evaluation.figures import write_error_cloud, write_precision_recall_plot

        comparison, title = (
            result.comparison,
            f"{self.protocol.name}: {self.protocol.scene or self.reference_path.name}",
        )
        write_error_cloud(paths[0], comparison.accuracy, comparison.threshold)
        write_error_cloud(paths[1], comparison.completeness, comparison.threshold)
        write_precision_recall_plot(paths[2], comparison, title, result.units)


def _require_finite(surface: Surface, name: str) -> None:
    points = stored_points(surface)
    if not np.isfinite(points).all():
        count = (~np.isfinite(points)).any(axis=1).sum()
        raise ReconError(f"{name} has {count:,} points that are not finite. Remove them before scoring.")


_SUMMARY_ROWS = {
    "Chamfer": ("chamfer", "accuracy", "completeness", "floor_chamfer"),
    "To triangles": ("exact_chamfer", "exact_accuracy", "exact_completeness"),
    "F-score": ("fscore", "precision", "recall", "floor_fscore"),
    "Normals": ("normal_consistency",),
    "Hausdorff": ("hausdorff",),
    "IoU": ("iou",),
}


def summarise(metrics: dict[str, Any]) -> str:
    """A few lines for the terminal, from what `Scorer.score` returned."""
    record = metrics["protocol"]
    variant = [f"{key}={record[key]}" for key in ("variant", "cull", "mesh_points", "tau") if key in record]
    lines = [f"Scores by protocol={' '.join([record['name'], *variant])}, distances in {record['units']}"]
    for label, (total, *parts) in _SUMMARY_ROWS.items():
        cells = [f"{metrics[total]:<10.4g}"] if total in metrics else []
        for key in parts:
            if key in metrics:
                word = "sampling floor" if key.startswith("floor") else key.removeprefix("exact_")
                cells.append(f"{word} {metrics[key]:.4g}")
        if cells:
            lines.append(f"  {label:<13}{'  '.join(cells).rstrip()}")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in metrics["warnings"])])
