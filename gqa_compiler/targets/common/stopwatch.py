"""How a target times a call. Needs the runtime alone, as a device host has nothing else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gqa_compiler.reference.cache_format import Array, Tensors
from gqa_compiler.runtime.model import Model

_ALIGNMENT = 256


@dataclass(frozen=True)
class Probe:
    feeds: Tensors
    inplace: bool
    streamed: tuple[str, ...]  # inputs that the model's other layers push out of the cache
    share_read: float = 1  # of those inputs, in one call

    def copies(
        self, place: Callable[[Array], Any], total_bytes: float, most: int
    ) -> list[dict[str, Any]]:
        """Feeds that take turns, with copies of the streamed inputs up to that many bytes."""
        # A scalar decides shapes, so the host reads it.
        first = {name: place(x) if x.ndim else x for name, x in self.feeds.items()}
        size = sum(self.feeds[name].nbytes for name in self.streamed)
        count = min(int(total_bytes / size), most) if size else 0
        return [
            first,
            *(first | {n: place(self.feeds[n]) for n in self.streamed} for _ in range(count)),
        ]


class Stopwatch(Protocol):
    """Holds one probe's inputs on the device. It is made once, and times many candidates."""

    def __init__(self, probe: Probe) -> None:
        """The streamed inputs must be out of the device's cache at each call."""

    def seconds(self, model: Model) -> float:
        """The typical time of one call, over a burst of a few milliseconds."""

    def device(self, model: Model) -> str: ...


def placed(array: Array, address: int) -> Array:
    """A copy that is aligned as the address is. A library aligns its weights; NumPy does not."""
    raw = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = (address - raw.ctypes.data) % _ALIGNMENT
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
