"""Keeping run.json true as a run goes: which stages are done, from what, and how long each took."""

import hashlib
import json
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from recon.training.run_folder import RunFolder

TRAINING_GROUPS = ("model", "loss", "trainer", "seed")  # What training depends on in the config, besides the data.


def fingerprint(*things: Any) -> str:
    """A short text that changes with the content of plain values, arrays and dataclasses of them."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            return [thing.shape, str(thing.dtype), zlib.crc32(np.ascontiguousarray(thing).data)]
        if callable(thing) and not is_dataclass(thing):
            return None  # Such as a photo's reader, which knows its path. Moving a dataset changes nothing.
        return vars(thing) if is_dataclass(thing) else repr(thing)

    return hashlib.sha256(json.dumps(things, sort_keys=True, default=plain).encode()).hexdigest()[:16]


class Stages:
    """The record of one attempt at a run. It replaces an earlier record only once a stage starts to write."""

    def __init__(self, folder: RunFolder, config: dict[str, Any]) -> None:
        self._folder = folder
        self.previous = folder.read_record() if folder.record_path.exists() else {}
        self.seconds: dict[str, float] = {}
        kept = {key: dict(self.previous.get(key, {})) for key in ("stages", "seconds", "metrics")}
        self.record: dict[str, Any] = {"status": "running", "config": config, "seed": config["seed"], **kept}
        self._owns_folder = not self.previous.get("stages")

    def began(self, name: str, inputs: str | None = None) -> bool:
        """Whether a stage was ever begun, or, if given, begun from inputs with this fingerprint."""
        stage = self.record["stages"].get(name)
        return stage is not None and inputs in (None, stage["inputs"])

    def finished(self, name: str, inputs: str) -> bool:
        return self.began(name, inputs) and self.record["stages"][name]["done"]

    def forget(self, name: str) -> None:
        self.record["stages"].pop(name, None)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.record["seconds"][name] = round(time.perf_counter() - start, 3)

    @contextmanager
    def running(self, name: str, inputs: str) -> Iterator[None]:
        """Time a stage that keeps its result in the folder."""
        self._owns_folder = True
        stage = self.record["stages"][name] = {"inputs": inputs, "done": False}
        self._folder.write_record(self.record)
        with self.timed(name):
            yield
        stage["done"] = True
        self._folder.write_record(self.record)

    def close(self, status: str, **details: Any) -> None:
        if self._owns_folder or status == "finished":
            self._folder.write_record(self.record | {"status": status, **details})
