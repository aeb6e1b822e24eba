"""Seconds and peak memory of each feature's whole process, on a small, a usual and a ten times larger input.

    python -m experiments.benchmark_features [WORD...] [--sizes small usual large] [--output FOLDER]

It times the features whose names hold one of the words, or all. Inputs are generated, and kept in OUTPUT/inputs.
Results are added to OUTPUT/results.json, and all that it holds is printed as a table.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from experiments.features import Feature, photos, points, runs, training
from experiments.measuring import in_own_process, machine, python_cost
from recon.files import write_json

FEATURES = (*points.FEATURES, *photos.FEATURES, *training.FEATURES, *runs.FEATURES)
SIZES = ("small", "usual", "large")


def count(feature: Feature, size: str) -> int:
    return {"small": feature.small, "usual": feature.usual, "large": 10 * feature.usual}[size]


def table(results: dict[str, Any]) -> str:
    lines = [
        "| Feature | Through | Small and usual size | Small, s | Usual, s | Ten times, s | Usual, GB | Ten times, GB |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for feature in FEATURES:
        for interface, costs in results.get(feature.name, {}).items():
            columns = [(size, "seconds") for size in SIZES] + [(size, "peak_gb") for size in SIZES[1:]]
            cells = [f"{costs[size][key]:.1f}" if size in costs else "" for size, key in columns]
            sizes = f"{feature.small:,} and {feature.usual:,} {feature.unit}"
            lines.append(f"| {' | '.join([feature.name, interface, sizes, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", type=str.lower, default=[""])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--output", type=Path, default=Path("outputs/benchmark_features"))
    arguments = parser.parse_args()
    inputs, path = arguments.output.absolute() / "inputs", arguments.output / "results.json"
    inputs.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_bytes())["features"] if path.exists() else {}
    for feature in FEATURES:
        for size in arguments.sizes if any(word in feature.name.lower() for word in arguments.words) else ():
            # Elsewhere, because a child's peak memory starts at its parent's.
            for interface, command in in_own_process(feature.prepare, inputs, count(feature, size)).items():
                cost = python_cost(*command)
                print(f"{feature.name}, {interface}, {size}: {cost}", flush=True)
                results.setdefault(feature.name, {}).setdefault(interface, {})[size] = cost._asdict()
                write_json(path, {"machine": machine(), "features": results})
    print(table(results))


if __name__ == "__main__":
    main()
