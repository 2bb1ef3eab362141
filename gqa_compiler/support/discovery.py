"""Finds the modules that register themselves, so that a new one is listed nowhere."""

from __future__ import annotations

import functools
import pkgutil
from importlib import import_module


@functools.cache
def import_all(package: str) -> None:
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
