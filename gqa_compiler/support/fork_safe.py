"""Stand-ins for what hangs a forked child: it inherits a held lock, but not the holder."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ProcessLock:
    """What it guards must be whole at every moment, as an interruption needs anyway."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def held(self) -> threading.Lock:
        """This process's own lock, for a `with` statement."""
        return self._locks.setdefault(os.getpid(), threading.Lock())


class cached_property(Generic[T]):
    """As functools', without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
