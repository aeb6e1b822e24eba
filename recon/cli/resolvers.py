"""The OmegaConf resolvers that the configs use."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from omegaconf import DictConfig, OmegaConf

from recon.data.datasets import dataset_file

# A folder's name shows the model and the input anyway, and the rest are paths or change no result.
_UNNAMED = {"model", "data", "data.path", "data.root", "data.scene", "reference", "run", "mesh", "trajectory"}
_UNNAMED |= {"device", "viewer", "viewer_address"}


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("by_preset", _by_preset, replace=True)
    OmegaConf.register_new_resolver("by_benchmark", _by_benchmark, replace=True)
    OmegaConf.register_new_resolver("dataset_file", dataset_file, replace=True)
    OmegaConf.register_new_resolver("label", _label, replace=True)
    OmegaConf.register_new_resolver("digest", _digest, replace=True)
    OmegaConf.register_new_resolver("digest_without", _digest_without, replace=True)
    OmegaConf.register_new_resolver("typed_settings", _typed_settings, replace=True)


def _by_preset(values: Mapping[str, Any], *, _root_: DictConfig) -> Any:
    """`${by_preset:{standard:16,paper:32}}`: a preset that is not listed takes the value of `standard`."""
    value = values.get(_root_.preset, values["standard"])
    return OmegaConf.create(value) if isinstance(value, list | dict) else value


def _by_benchmark(values: Mapping[str, Any], *, _root_: DictConfig) -> Any:
    """`${by_benchmark:{dtu:1,tnt:5}}`, for a paper that has settings for each benchmark."""
    return values.get(_root_.model.benchmark, values["tnt"])


def _label(*candidates: Any) -> str:
    """`${label:${data.scene},${data.path}}`: the file name of the first value that is set, safe as a folder name."""
    name = next((PurePath(str(value)).name for value in candidates if value is not None), "")
    name = re.sub(r"[^\w-]+", "_", re.sub(r"\.\w+$", "", name)) or "run"
    return name if len(name) <= 60 else f"{name[:25]}--{name[-33:]}"  # A run's name ends in its digest.


def _digest(*keys: str, _root_: DictConfig) -> str:
    """`${digest:data,model}`: eight characters that change with the settings under these keys."""
    settings = OmegaConf.to_container(OmegaConf.masked_copy(_root_, list(keys)))
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _digest_without(*keys: str, _root_: DictConfig) -> str:
    """`${digest_without:meshing}`: the digest of all other settings, including groups of the user's own."""
    return _digest(*(str(key) for key in _root_ if key not in ("hydra", *keys)), _root_=_root_)


def _typed_settings(*, _root_: DictConfig) -> str:
    """`${typed_settings:}`: such as `-noise_0.01-seed_2`, in characters that need no quotes in a shell or for Hydra."""
    typed = dict(override.lstrip("+~").partition("=")[::2] for override in _root_.hydra.overrides.task)
    words = []
    for key in sorted(typed.keys() - _UNNAMED):
        name = key.removeprefix("loss.") if key.startswith("loss.") else key.rpartition(".")[2]
        words.append(re.sub(r"[^A-Za-z0-9.-]+", "_", f"{name}_{typed[key].rpartition('/')[2]}").strip("_"))
    return "".join(f"-{word}" for word in words)[:160]
