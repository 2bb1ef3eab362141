"""A WebGPU device, through wgpu, and the tensors on it."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.runtime.model import DeviceCache
from gqa_compiler.runtime.tensors import numpy_dtype
from gqa_compiler.support.errors import GqaError

try:
    import wgpu as wgpu
    from wgpu.backends import wgpu_native as native
except ImportError as error:
    raise GqaError(
        "Running a WebGPU artifact from Python needs wgpu: pip install 'wgpu==0.33.*'."
    ) from error

Dispatch = tuple[Any, Any, list[int]]  # a pipeline, its bind group and the workgroups

_MOST_BYTES = 2**31 - 256  # kernels count in 32 bits
_MOST_QUERIES = 4096  # in one set
_SHARED_BYTES = 1 << 16
_WARMING_SECONDS, _WARM_SECONDS = 0.4, 1.25  # an H100 takes 0.35 s to rise, and 1.7 s to fall
_WANTED_FEATURES = {"shader-f16", "timestamp-query"}
_STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_READABLE = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST


@cache
def _owner() -> int:
    """The process that first used a device. The driver's threads live only there."""
    return os.getpid()


@contextmanager
def device_errors() -> Iterator[None]:
    if _owner() != os.getpid():
        raise GqaError(
            "WebGPU cannot be used in a process that was forked after its parent used it. Load "
            "models only after the fork, or start workers with multiprocessing's 'spawn'."
        )
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        raise GqaError(f"The WebGPU device failed: {error}") from error


@cache
def default_device() -> Any:
    """With the adapter's own limits."""
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError as error:
        raise GqaError(f"No WebGPU adapter was found. Linux needs Vulkan: {error}") from error
    with device_errors():
        return adapter.request_device_sync(required_features=[*_WANTED_FEATURES & adapter.features])


def _plan_features(device: Any) -> set[str]:
    """Of those that a plan may ask about. wgpu cannot read the WGSL of subgroups."""
    if hasattr(device, "offers"):  # it only has wgpu's interface, or holds something back
        return set(device.offers)
    is_emulated = device.adapter.info["backend_type"] == "Metal"
    return set() if is_emulated else {"packed-dot"}


class Gpu:
    _warm_until = 0.0  # each model has a Gpu of its own, usually for the same device

    def __init__(self, device: Any) -> None:
        if not isinstance(device, wgpu.GPUDevice):
            raise GqaError(f"device must be a wgpu.GPUDevice, not a {type(device).__name__}.")
        self.device, self.queue = device, device.queue
        limits = map(self.limit, ("maxStorageBufferBindingSize", "maxBufferSize"))
        self.most_bytes = min(*limits, _MOST_BYTES) // 16 * 16
        self.features = _plan_features(device)

    def limit(self, name: str) -> int:
        return self.device.limits[re.sub("(?=[A-Z])", "-", name).lower()]

    def storage(self, size: int, what: str, spare: int = 0) -> Any:
        """A zeroed buffer. A binding holds at least one vector."""
        if size > self.most_bytes:
            raise GqaError(
                f"{what} takes {size} bytes, above this device's limit of {self.most_bytes} "
                "(maxStorageBufferBindingSize)."
            )
        size = min(max(-(-(size + spare) // 16), 1) * 16, self.most_bytes)
        return self.device.create_buffer(size=size, usage=_STORAGE)

    def write(self, buffer: Any, array: NDArray[Any]) -> None:
        data = array.reshape(-1).view(np.uint8)
        if missing := -data.size % 4:
            data = np.pad(data, (0, missing))
        if data.size:
            self.queue.write_buffer(buffer, 0, data)

    def encode(self, dispatches: Iterable[Dispatch]) -> Any:
        """A command buffer with one compute pass."""
        encoder = self.device.create_command_encoder()
        _encode_pass(encoder.begin_compute_pass(), dispatches)
        return encoder.finish()

    def stamp(self, passes: Sequence[Sequence[Dispatch]]) -> NDArray[np.int64]:
        """Runs the passes, and gives the device's time in nanoseconds at the end of each."""
        if "timestamp-query" not in self.device.features:
            raise GqaError("This WebGPU device cannot time kernels: it lacks timestamp-query.")
        is_software = self.device.adapter.info.get("adapter_type") == "CPU"
        if not is_software and any(passes) and time.monotonic() >= Gpu._warm_until:
            self._warm_up([dispatch for dispatches in passes for dispatch in dispatches])
        return self._stamp(passes)

    def _warm_up(self, dispatches: list[Dispatch]) -> None:
        """Between short timings, a GPU lowers its clock to a fraction of what a busy one has."""
        end = time.monotonic() + _WARMING_SECONDS
        while (start := time.monotonic()) < end:
            self._stamp([dispatches])
            if time.monotonic() - start < _WARMING_SECONDS / 16:
                dispatches = dispatches * 2
        Gpu._warm_until = time.monotonic() + _WARM_SECONDS

    def _stamp(self, passes: Sequence[Sequence[Dispatch]]) -> NDArray[np.int64]:
        encoder, usage = self.device.create_command_encoder(), wgpu.BufferUsage
        ticks = self.device.create_buffer(
            size=8 * len(passes), usage=usage.QUERY_RESOLVE | usage.COPY_SRC
        )
        for first in range(0, len(passes), _MOST_QUERIES):
            some = passes[first : first + _MOST_QUERIES]
            queries = self.device.create_query_set(type="timestamp", count=len(some))
            for index, dispatches in enumerate(some):
                writes = {"query_set": queries, "end_of_pass_write_index": index}
                _encode_pass(encoder.begin_compute_pass(timestamp_writes=writes), dispatches)
            encoder.resolve_query_set(queries, 0, len(some), ticks, 8 * first)
        self.queue.submit([encoder.finish()])
        counts = HostCopy(self, [(ticks, ticks.size)]).contents()[0].view(np.int64)
        # Unlike a browser, wgpu counts in the device's own ticks.
        period = native.lib.wgpuQueueGetTimestampPeriod(self.queue._internal)
        return ((counts - counts[0]) * period).astype(np.int64)


class HostCopy:
    """The first bytes of some buffers, after all earlier work and these command buffers."""

    def __init__(self, gpu: Gpu, sources: Sequence[tuple[Any, int]], *commands: Any) -> None:
        self._parts: list[list[slice]] = []  # of each staging buffer
        self._staged, encoder = [], gpu.device.create_command_encoder()
        # Small sources share a buffer, because each mapping has its cost.
        is_small = sum(size for _, size in sources) <= _SHARED_BYTES
        for group in [sources] if is_small else [[source] for source in sources]:
            starts = [0, *accumulate(size + -size % 8 for _, size in group)]
            staged = gpu.device.create_buffer(size=max(starts[-1], 8), usage=_READABLE)
            for (buffer, size), start in zip(group, starts, strict=False):
                encoder.copy_buffer_to_buffer(buffer, 0, staged, start, size + -size % 4)
            self._staged.append(staged)
            self._parts.append([slice(x, x + n) for (_, n), x in zip(group, starts, strict=False)])
        gpu.queue.submit([*commands, encoder.finish()])

    def contents(self) -> list[NDArray[np.uint8]]:
        """Waits for them. It can be called once."""
        contents: list[NDArray[np.uint8]] = []
        for staged, parts in zip(self._staged, self._parts, strict=True):
            staged.map_sync("READ")
            contents += map(np.frombuffer(staged.read_mapped(), np.uint8).__getitem__, parts)
            staged.destroy()
        return contents


def _encode_pass(compute: Any, dispatches: Iterable[Dispatch]) -> None:
    if isinstance(compute, native.GPUComputePassEncoder):
        # The methods take several times as long, to catch errors that `finish` reports anyway.
        calls, handle, no_offsets = native.lib, compute._internal, native.ffi.NULL
        for pipeline, group, (x, y) in dispatches:
            calls.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
            calls.wgpuComputePassEncoderSetBindGroup(handle, 0, group._internal, 0, no_offsets)
            calls.wgpuComputePassEncoderDispatchWorkgroups(handle, x, y, 1)
    else:
        for pipeline, group, workgroups in dispatches:
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(*workgroups)
    compute.end()


class GpuTensor(DeviceCache):
    def __init__(self, gpu: Gpu, buffer: Any, shape: Sequence[int], dtype: str) -> None:
        self.gpu, self.buffer, self.shape, self.dtype = gpu, buffer, tuple(shape), dtype
        self.nbytes = byte_count(shape, dtype)

    def viewed(self, content: NDArray[np.uint8]) -> NDArray[Any]:
        return content.view(numpy_dtype(self.dtype)).reshape(self.shape)

    def numpy(self) -> NDArray[Any]:
        with device_errors():
            return self.viewed(*HostCopy(self.gpu, [(self.buffer, self.nbytes)]).contents())

    def start_with(self, shorter: GpuTensor) -> None:
        # Through the CPU, because a head need not start on a word, as a copy command must.
        longer = np.zeros(self.shape, numpy_dtype(self.dtype))
        longer[tuple(map(slice, shorter.shape))] = shorter.numpy()
        with device_errors():
            self.gpu.write(self.buffer, longer)


def byte_count(shape: Sequence[int], dtype: str) -> int:
    return math.prod(shape) * numpy_dtype(dtype).itemsize
