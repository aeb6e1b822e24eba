"""The last stage of a run: the config's `report` group."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from recon.geometry import PhotoScene, PointCloud
from recon.geometry.stance import Up
from recon.training.runs.outputs import Output
from recon.training.showing.report import names

if TYPE_CHECKING:
    from recon.training.runs.run import Run


class Report(Output):
    """configs/report/default.yaml describes each setting."""

    up: Up = "auto"
    turntable: bool = False
    turntable_size: int = Field(default=720, ge=16, le=4096)
    turntable_seconds: float = Field(default=6, ge=0.1, le=60)

    def files(self, data: PointCloud | PhotoScene) -> list[str]:
        deviation = [names.DEVIATION] if isinstance(data, PointCloud) else []
        return [names.PAGE, names.PREVIEW, *deviation, *([names.TURNTABLE] if self.turntable else [])]

    def write(self, run: Run) -> None:
        from recon.training.showing.report.writing import write_report

        write_report(run, self)
