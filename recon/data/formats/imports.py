"""Importing a library without waiting for its optional dependencies."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def import_without(name: str, *optional: str) -> ModuleType:
    """A private copy of a module, whose package takes the `optional` ones for not installed.

    Everyone else who imports that package gets all of it.
    """
    package = name.partition(".")[0]
    hidden = [other for other in optional if other not in sys.modules]
    if package in sys.modules or not hidden:
        return import_module(name)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes their import fail.
    try:
        return import_module(name)
    finally:
        for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] in (package, *hidden)]:
            del sys.modules[loaded]
