"""The OmegaConf resolvers that the configs use."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from omegaconf import DictConfig, OmegaConf

from recon.data.datasets import dataset_file


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("by_preset", _by_preset, replace=True)
    OmegaConf.register_new_resolver("by_benchmark", _by_benchmark, replace=True)
    OmegaConf.register_new_resolver("dataset_file", dataset_file, replace=True)
    OmegaConf.register_new_resolver("label", _label, replace=True)
    OmegaConf.register_new_resolver("digest", _digest, replace=True)


def _by_preset(values: Mapping[str, Any], *, _root_: DictConfig) -> Any:
    """`${by_preset:{standard:16,paper:32}}`: a preset that is not listed takes the value of `standard`."""
    value = values.get(_root_.preset, values["standard"])
    return OmegaConf.create(value) if isinstance(value, list | dict) else value


def _by_benchmark(values: Mapping[str, Any], *, _root_: DictConfig) -> Any:
    """`${by_benchmark:{dtu:1,tnt:5}}`, for a paper that has settings for each benchmark."""
    return values.get(_root_.model.benchmark, values["tnt"])


def _label(*candidates: Any) -> str:
    """`${label:${data.scene},${data.path}}`: the file name of the first value that is set, safe as a folder name."""
    name = next((PurePath(str(value)).stem for value in candidates if value is not None), "")
    return re.sub(r"[^\w-]+", "_", name)[:60] or "run"


def _digest(*keys: str, _root_: DictConfig) -> str:
    """`${digest:data,model}`: eight characters that change with the settings under these keys."""
    settings = OmegaConf.to_container(OmegaConf.masked_copy(_root_, list(keys)))
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:8]
