"""Times calls on a WebGPU device. Their commands are encoded first, as Python would dominate."""

from __future__ import annotations

import time
import weakref
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any

from gqa_compiler.runtime.model import Model
from gqa_compiler.targets.common.stopwatch import Probe

if TYPE_CHECKING:  # it needs wgpu, which the other targets do not
    from gqa_compiler.runtime.webgpu import WebGpuModel

_BURST_SECONDS = 0.008  # the wait for the device is timed too, and can take a tenth of this
_COLD_BYTES = 192 << 20  # WebGPU does not tell a cache's size; this is above a desktop GPU's
_MOST_COPIES, _MOST_CALLS = 64, 256


class WebGpuStopwatch:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._feeds: list[dict[str, Any]] = []
        # Each model's dispatches for each copy of the inputs, and the calls that make a burst.
        self._bursts = weakref.WeakKeyDictionary[Model, tuple[list[Any], int]]()

    def seconds(self, model: Any) -> float:
        if model not in self._bursts:
            self._feeds = self._feeds or self._probe.copies(
                model.to_device, _COLD_BYTES, _MOST_COPIES
            )
            calls = [self._dispatches(model, feeds) for feeds in self._feeds]
            model.synchronize()
            count = len(calls)
            while count < _MOST_CALLS and count * _timed(model, calls, count) < _BURST_SECONDS:
                count *= 2
            self._bursts[model] = calls, count
        return _timed(model, *self._bursts[model])

    def device(self, model: Any) -> str:
        return model.adapter

    def _dispatches(self, model: WebGpuModel, feeds: dict[str, Any]) -> list[Any]:
        model.enqueue(feeds, inplace=self._probe.inplace)
        return model.latest_dispatches


def _timed(model: WebGpuModel, calls: list[Any], count: int) -> float:
    commands = model.gpu.encode(chain.from_iterable(islice(cycle(calls), count)))
    start = time.perf_counter()
    model.gpu.queue.submit([commands])
    model.synchronize()
    return (time.perf_counter() - start) / count
