"""How each target times a call. Needs the runtime alone, as a device host has nothing else."""

from __future__ import annotations

import platform
import re
import statistics
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Protocol

from gqa_compiler.runtime.model import Model
from gqa_compiler.system import processor_description
from gqa_compiler.tools.timing import burst_of
from gqa_compiler.tuning.cuda_stopwatch import CudaStopwatch
from gqa_compiler.tuning.probes import Probe, placed
from gqa_compiler.tuning.webgpu_stopwatch import WebGpuStopwatch


class Stopwatch(Protocol):
    """Holds one probe's inputs on the device. It is made once, and times many candidates."""

    def seconds(self, model: Model) -> float:
        """The typical time of one call, over a burst of a few milliseconds."""

    def device(self, model: Model) -> str: ...


class CpuStopwatch:
    _BURST_SECONDS = 0.015
    _SPIN_SECONDS = 0.003  # the last model's threads stay awake for a little less than this
    _MAX_BYTES = 1 << 30
    _MAX_COPIES = 4096

    def __init__(self, probe: Probe, cold: bool) -> None:
        streamed = {name: probe.feeds[name] for name in probe.streamed if cold}
        size = max(sum(array.nbytes for array in streamed.values()), 1)
        wanted = int(3 * _last_level_cache() / (size * probe.share_read))
        copies = min(wanted, self._MAX_BYTES // size, self._MAX_COPIES) if streamed else 0
        others = [
            {name: placed(array, array.ctypes.data) for name, array in streamed.items()}
            for _ in range(copies)
        ]
        self._feeds = cycle([probe.feeds, *({**probe.feeds, **other} for other in others)])
        self._inplace = probe.inplace

    def seconds(self, model: Model) -> float:
        def call() -> None:
            model.run(None, next(self._feeds), inplace=self._inplace)

        time.sleep(self._SPIN_SECONDS)
        return statistics.median(burst_of(call, self._BURST_SECONDS))

    def device(self, model: Model) -> str:
        named = re.search(r"model name\s*: (.+)", processor_description())
        return f"{named[1] if named else platform.machine()}, {model.threads} threads"


def _last_level_cache() -> int:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(f.read_text().strip().removesuffix("K")) << 10 for f in files), default=1 << 25)


# From a probe, and whether its streamed inputs must be out of the device's cache at each call.
STOPWATCHES: dict[str, Callable[[Probe, bool], Stopwatch]] = {
    "cpu": CpuStopwatch,
    "cuda": CudaStopwatch,
    "webgpu": WebGpuStopwatch,
}
