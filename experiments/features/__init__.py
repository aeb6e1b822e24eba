"""What `experiments.benchmark_features` times. Each module has a tuple `FEATURES`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Commands = dict[str, list[str]]  # Python's arguments, by interface: "command", "python" or "sweep".


@dataclass(frozen=True)
class Feature:
    """One thing that users wait for.

    Attributes:
        name: As the table shows it.
        unit: What the sizes count.
        small: A size at which start-up is most of the time.
        usual: The size that users bring. It is also timed at ten times this.
        prepare: Writes an input of a size to a folder, untimed, and returns the commands to time. Each of those runs
            in an empty folder. Features share the first folder, so one can reuse another's input.
    """

    name: str
    unit: str
    small: int
    usual: int
    prepare: Callable[[Path, int], Commands]


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """The path of an input, which is written unless that was finished before."""
    done = path.with_name(f"{path.name}.done")
    if not done.exists():
        write(path)
        done.touch()
    return path
