"""Times calls on a GPU by replaying a CUDA graph of them. Needs only the driver."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_void_p
from itertools import cycle, islice
from typing import Any

from gqa_compiler.runtime.cuda import CudaCache, CudaModel
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import GqaError
from gqa_compiler.targets.common.stopwatch import Probe

# From cuda.h.
_L2_CACHE_SIZE, _NON_BLOCKING, _RELAXED_CAPTURE = 38, 1, 2
_LEAST_CALLS, _MOST_COPIES = 16, 512
_BURST_SECONDS = 0.001


class CudaStopwatch:
    """Uses GPU 0, on which a process that has chosen no other loads its models."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._driver = probe, ctypes.CDLL("libcuda.so.1")
        self._call("cuCtxSetCurrent", self._new("cuDevicePrimaryCtxRetain", 0))
        self._stream = self._new("cuStreamCreate", _NON_BLOCKING)
        self._marks = [self._new("cuEventCreate", 0) for _ in range(2)]
        self._feeds: list[dict[str, Any]] = []
        self._outputs: list[CudaCache] = []
        # Each model's graph, and the replays that make a burst.
        self._graphs = weakref.WeakKeyDictionary[Model, tuple[c_void_p, int]]()

    def seconds(self, model: Model) -> float:
        assert isinstance(model, CudaModel)
        if model not in self._graphs:
            graph = self._capture(model)
            self._graphs[model] = graph, int(_BURST_SECONDS / self._replay(graph, 1)) + 1
        return self._replay(*self._graphs[model]) / len(self._feeds)

    def device(self, model: Model) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), 0)
        return name.value.decode()

    def _upload(self, model: CudaModel) -> None:
        probe, cache_bytes = self._probe, ctypes.c_int()
        self._call("cuDeviceGetAttribute", byref(cache_bytes), _L2_CACHE_SIZE, 0)
        results = model.run(None, probe.feeds, inplace=probe.inplace)
        self._outputs = [
            model.new_cache(result.shape, info.dtype)
            for info, result in zip(model.signature.outputs, results, strict=True)
            if not (probe.inplace and info.name in model.signature.caches)
        ]
        feeds = probe.copies(model.upload, 3 * cache_bytes.value / probe.share_read, _MOST_COPIES)
        self._feeds = list(islice(cycle(feeds), -(-_LEAST_CALLS // len(feeds)) * len(feeds)))

    def _capture(self, model: CudaModel) -> c_void_p:
        if not self._feeds:
            self._upload(model)
        recorded = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, _RELAXED_CAPTURE)
        for feeds in self._feeds:
            model.enqueue(
                self._stream.value or 0, feeds, self._outputs, inplace=self._probe.inplace
            )
        self._call("cuStreamEndCapture", self._stream, byref(recorded))
        graph = self._new("cuGraphInstantiateWithFlags", recorded, ctypes.c_uint64())
        self._call("cuGraphDestroy", recorded)
        weakref.finalize(model, self._driver.cuGraphExecDestroy, graph).atexit = False
        return graph

    def _replay(self, graph: c_void_p, count: int) -> float:
        """The seconds of one. An untimed replay goes first, during which the host gets ahead."""
        for mark, replays in zip(self._marks, (1, count), strict=True):
            for _ in range(replays):
                self._call("cuGraphLaunch", graph, self._stream)
            self._call("cuEventRecord", mark, self._stream)
        self._call("cuStreamSynchronize", self._stream)
        milliseconds = ctypes.c_float()
        self._call("cuEventElapsedTime", byref(milliseconds), *self._marks)
        return milliseconds.value / 1000 / count

    def _new(self, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self._call(function, byref(handle), *arguments)
        return handle

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            cause = ctypes.c_char_p()
            self._driver.cuGetErrorString(status, byref(cause))
            raise GqaError(f"{function} failed: {(cause.value or b'unknown error').decode()}.")
