"""Times calls on a WebGPU device by its own clock, as Python would dominate the host's."""

from __future__ import annotations

import weakref
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any

from gqa_compiler.runtime.model import Model
from gqa_compiler.targets.common.stopwatch import Probe

if TYPE_CHECKING:  # it needs wgpu, which the other targets do not
    from gqa_compiler.runtime.webgpu import WebGpuModel

_BURST_SECONDS = 0.001
_COLD_BYTES = 192 << 20  # WebGPU does not tell a cache's size; this is above a desktop GPU's
_MOST_CALLS = 128


class WebGpuStopwatch:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._feeds: list[dict[str, Any]] = []
        # Each model's dispatches for each copy of the inputs, and the calls that make a burst.
        self._bursts = weakref.WeakKeyDictionary[Model, tuple[list[Any], int]]()

    def seconds(self, model: Any) -> float:
        if model not in self._bursts:
            self._feeds = self._feeds or self._probe.copies(
                model.to_device, _COLD_BYTES, _MOST_CALLS
            )
            self._bursts[model] = self._burst(model)
        return _timed(model, *self._bursts[model])

    def device(self, model: Any) -> str:
        return model.adapter

    def _burst(self, model: WebGpuModel) -> tuple[list[Any], int]:
        """A call so slow that a burst meets only a few copies does not wait for memory."""
        calls, count = list[Any](), 1
        while True:
            calls += [self._dispatches(model, feeds) for feeds in self._feeds[len(calls) : count]]
            if count >= _MOST_CALLS or count * _timed(model, calls, count) >= _BURST_SECONDS:
                model.synchronize()  # which reports a kernel's fault
                return calls, count
            count *= 2

    def _dispatches(self, model: WebGpuModel, feeds: dict[str, Any]) -> list[Any]:
        model.enqueue(feeds, inplace=self._probe.inplace)
        return model.latest_dispatches


def _timed(model: WebGpuModel, calls: list[Any], count: int) -> float:
    """The last of the calls goes first too, untimed."""
    burst = [*chain.from_iterable(islice(cycle(calls), count))]
    start, end = model.gpu.stamp([calls[-1], burst])
    return max(int(end - start), 1) / 1e9 / count
