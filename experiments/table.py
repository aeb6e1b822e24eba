"""Run one table of the three papers, and write it beside the published figures. Running it again does what is left.

python -m experiments.table NAME data.root=ROOT [seed=0,1,2] [hydra/launcher=slurm] [any override of train.py]
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from recon.cli import evaluate, train
from recon.cli.gather import write_tables
from recon.config_folder import CONFIG_DIR
from recon.errors import ReconError
from recon.tables.benchmarks import benchmarks
from recon.tables.jobs import is_for_hydra, planned_jobs, read_records

_SHAPES_PER_CLASS = 20  # VKSR has 256 in 13 classes.


@dataclass(frozen=True)
class PaperTable:
    """tables.yaml describes each attribute."""

    about: str
    sweep: list[str]
    scenes: str
    images: list[str] | None = None

    def overrides(self, typed: list[str]) -> list[str]:
        """Those of its sweep. A typed one takes the place of the table's own."""
        by_key = {
            _key(item): item for item in ("preset=paper", "export.glb=false", *map(_each_file, self.sweep), *typed)
        }
        if "data.root" not in by_key:
            raise ReconError("Say where the dataset is, with data.root=ROOT. docs/datasets describes each layout.")
        if "hydra.sweep.dir" in by_key:
            raise ReconError("A table chooses its own hydra.sweep.dir. Give its folder with --out=FOLDER.")
        if "data.scene" not in by_key:
            root = Path(planned_jobs([by_key["data.root"]])[0].typed["data.root"]).expanduser()
            scenes = benchmarks()[self.scenes].scenes or _test_shapes(root)
            by_key["data.scene"] = f"data.scene={','.join(map(_quoted, scenes))}"
        return list(by_key.values())

    def run(self, typed: list[str], folder: Path) -> bool:
        """Write the table, whatever fails on the way. Returns whether every job finished."""
        overrides, runs = self.overrides(typed), folder / "runs"
        planned = planned_jobs(overrides)
        succeeded = _sweep(train.main, overrides, runs)
        if self.images is not None:
            wanted, settings = [job.typed for job in planned], ["protocol=images", *self.images]
            finished = [
                str(path.parent)
                for path, job in read_records(runs).items()
                if job.status == "finished" and job.typed in wanted
            ]
            if finished:
                launch = filter(is_for_hydra, typed)
                chosen = f"run={','.join(map(_quoted, finished))}"
                succeeded &= _sweep(evaluate.main, [*launch, *settings, chosen], folder / "images")
            planned, runs = planned_jobs([*overrides, *settings]), folder / "images"
        wanted = [job.typed for job in planned]
        write_tables([*planned, *(job for job in read_records(runs).values() if job.typed in wanted)], folder)
        return succeeded


def paper_tables() -> dict[str, PaperTable]:
    entries = yaml.safe_load(Path(__file__).with_name("tables.yaml").read_bytes())
    return {name: PaperTable(**entry) for name, entry in entries.items()}


def _key(override: str) -> str:
    return override if override.startswith("-") else override.partition("=")[0].lstrip("+~")


def _each_file(override: str) -> str:
    files = sorted(path.stem for path in (CONFIG_DIR / _key(override)).glob("*.yaml"))
    return override.replace("*", ",".join(files))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _test_shapes(root: Path) -> list[str]:
    """The first of each class's test list."""
    lists = sorted(root.glob("*/test.lst"))
    if not lists:
        raise ReconError(f"{root} has no CLASS/test.lst. Check data.root, or give data.scene=CLASS/MODEL,CLASS/MODEL.")
    return [
        f"{path.parent.name}/{name}"
        for path in lists
        for name in path.read_text("utf-8-sig").split()[:_SHAPES_PER_CLASS]
    ]


def _sweep(command: Callable[[], None], overrides: list[str], folder: Path) -> bool:
    """Whether all jobs succeeded. It is no subprocess, so that Ctrl-C and SIGTERM reach the job."""
    options = [item for item in overrides if item.startswith("-")]
    settings = [item for item in overrides if item not in options]
    typed, sys.argv = sys.argv, [sys.argv[0], "-m", *options, *settings, f"hydra.sweep.dir={_quoted(str(folder))}"]
    try:
        command()
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > 128:
            raise
        print(stop.code, file=sys.stderr)
        return False
    finally:
        sys.argv = typed
    return True


def main() -> None:
    tables = paper_tables()
    listing = "\n".join(f"  {name:<28}{table.about}" for name, table in tables.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"tables:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=tables, metavar="NAME")
    parser.add_argument("--out", type=Path, help="the folder of the runs and the table; by default outputs/tables/NAME")
    parser.add_argument("--config-dir", help="a config folder of your own")
    parser.add_argument("--images", action="append", default=[], metavar="KEY=VALUE", help="an override of eval.py")
    parser.add_argument("overrides", nargs="*", help="of train.py")
    options = parser.parse_intermixed_args()
    table, typed = tables[options.name], options.overrides
    if options.config_dir:
        typed.append(f"--config-dir={options.config_dir}")
    if table.images is not None:
        table = replace(table, images=[*table.images, *options.images])
    try:
        succeeded = table.run(typed, options.out or Path("outputs/tables", options.name))
    except (ReconError, HydraException) as error:
        sys.exit(f"Error: {error}")
    if not succeeded:
        sys.exit("Some jobs failed, as the table shows. The same command tries them again.")


if __name__ == "__main__":
    main()
