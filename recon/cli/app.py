"""What the two commands share: starting Hydra, building objects from configs, and short errors."""

import atexit
import functools
import gc
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from recon.cli.resolvers import register_resolvers
from recon.errors import ReconError
from recon.settings import SettingsError

_PACKAGE = Path(__file__).resolve().parents[1]
# Beside the package in a checkout, and inside it in a wheel.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_PATH_ERRORS = (FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError)
_PATH_KEYS = ("data.root", "data.path", "reference", "mesh", "run", "trajectory", "prior.path")


def run_app(config_name: str, task: Callable[[DictConfig], float | None]) -> None:
    """Run `task` under Hydra. A user's mistake ends with a few lines and status 1; HYDRA_FULL_ERROR=1 shows all."""
    register_resolvers()
    # Imports would trigger full collections again and again. Young ones stay frequent, as cycles hold large arrays.
    gc.set_threshold(700, 10, 1000)
    atexit.register(gc.freeze)  # Spares the exit half a second of collecting torch's modules.
    # Torch's idle threads would spin, and take the cores from the kernels' threads.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra pass errors on instead of printing them.

    @functools.wraps(task)
    def job(cfg: DictConfig) -> float | None:
        try:
            return task(cfg)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:  # Hydra raises only a sweep's first error, at its end.
                print(f"Error: {_shorten(error)}", file=sys.stderr)
            raise

    # As an exception, so that a run can record that it was stopped.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        hydra.main(str(CONFIG_DIR), config_name, version_base="1.3")(job)()
    except (ReconError, HydraException, OmegaConfBaseException, *_PATH_ERRORS) as error:
        if show_traceback:
            raise
        sys.exit(f"Error: {_shorten(error)}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _shorten(error: Exception) -> str:
    if isinstance(error, _PATH_ERRORS):
        return f"Cannot use {error.filename}: {error.strerror}. Choose another path."
    message = str(error).split("\nConfig search path")[0].strip()
    if unknown := re.match(r"Could not override '(.+?)'\.\s+(To append|No match)", message):
        return f"{unknown[1]} is not a setting. Check its spelling against --help, which lists them all."
    if "LexerNoViableAlt" in message or "override_grammar" in message:
        return f"""{message}\nQuote a value with unusual characters twice: 'data.path="my (new) scan.ply"'."""
    return message


def make_paths_absolute(cfg: DictConfig) -> None:
    """Anchor the user's paths, so that a run's stored config means the same from any folder."""
    for key in _PATH_KEYS:
        group, _, name = key.rpartition(".")
        node = OmegaConf.select(cfg, group) if group else cfg
        if node is not None and name in node and not OmegaConf.is_interpolation(node, name) and node[name]:
            node[name] = str(Path(str(node[name])).expanduser().absolute())


def build(cfg: DictConfig, key: str) -> Any:
    """Instantiate `cfg[key]`, reporting a refused value under its full key."""
    try:
        return hydra.utils.instantiate(cfg[key], _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, SettingsError):
            group = re.search(r"full_key: (\S+)\s*$", str(error))
            raise ReconError(f"{group[1] if group else key}.{cause}") from cause
        if isinstance(cause, ReconError):
            raise cause from None
        raise
