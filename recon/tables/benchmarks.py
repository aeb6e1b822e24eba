"""What the papers report, from the files in published/."""

import csv
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PUBLISHED = Path(__file__).with_name("published")


@dataclass(frozen=True)
class PublishedRow:
    """One method's figures for one metric.

    Attributes:
        ours: The settings of the row of ours that reproduces it, if any does.
        variant: Its protocol's settings, as far as they are known, or for seconds its hardware.
        figures: By scene or mean, as printed.
    """

    method: str
    source: str
    ours: dict[str, str]
    metric: str
    variant: str
    figures: dict[str, str]


@dataclass(frozen=True)
class Benchmark:
    """published/benchmarks.yaml describes each attribute."""

    title: str
    metrics: dict[str, float]
    when: dict[str, str] = field(default_factory=dict)
    means: dict[str, list[str]] = field(default_factory=dict)
    num_classes: int | None = None
    notes: list[str] = field(default_factory=list)
    scenes: list[str] = field(default_factory=list)
    rows: list[PublishedRow] = field(default_factory=list)

    def column_of(self, scene: str) -> str:
        """The paper's spelling of a scene, or its class where means are over classes.

        >>> [benchmarks()["dtu"].column_of(scene) for scene in ("24", "dtu_scan24", "scan240")]
        ['scan24', 'scan24', 'scan240']
        """
        if self.num_classes:
            return scene.partition("/")[0]
        return next((name for name in self.scenes if _plain(name) == _plain(scene)), scene)

    def counterpart(self, facts: dict[str, str], metric: str) -> PublishedRow | None:
        """The published row that a row of ours reproduces. The most specific one wins."""
        rows = [row for row in self.rows if row.metric == metric and row.ours and row.ours.items() <= facts.items()]
        return max(rows, key=lambda row: len(row.ours), default=None)


@cache
def benchmarks() -> dict[str, Benchmark]:
    return {
        name: _read(name, **entry)
        for name, entry in yaml.safe_load((_PUBLISHED / "benchmarks.yaml").read_bytes()).items()
    }


def benchmark_of(facts: dict[str, str]) -> str | None:
    """The name of the first benchmark that a row with these settings belongs to."""
    for name, benchmark in benchmarks().items():
        if all(key in facts and value in ("*", facts[key]) for key, value in benchmark.when.items()):
            return name
    return None


def _read(name: str, **entry: Any) -> Benchmark:
    with (_PUBLISHED / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        (_, _, _, _, _, *columns), *lines = csv.reader(file)
    rows = [
        PublishedRow(
            method,
            source,
            dict(setting.split("=") for setting in ours.split()),
            metric,
            variant,
            {column: figure for column, figure in zip(columns, figures, strict=True) if figure},
        )
        for method, source, ours, metric, variant, *figures in lines
    ]
    scenes = [column for column in columns if column not in entry.get("means", ["Mean"])]
    return Benchmark(**entry, scenes=scenes, rows=rows)


def _plain(scene: str) -> str:
    return re.sub(r"^(dtu_|bmvs_)?(scan)?0*|_|/$", "", scene.casefold())
