"""A WebGPU artifact, run through wgpu."""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import Manifest, TensorInfo
from gqa_compiler.runtime import tensors
from gqa_compiler.runtime.library import IN_PLACE
from gqa_compiler.runtime.model import GpuModel
from gqa_compiler.runtime.webgpu_device import (
    Dispatch,
    Gpu,
    GpuTensor,
    HostCopy,
    byte_count,
    default_device,
    device_errors,
)
from gqa_compiler.runtime.webgpu_dispatcher import Dispatcher, filled_error, shader_file
from gqa_compiler.support.errors import GqaError

_FAULT_WORDS = 6  # a count, a code and four values
_SMALL_BYTES = 1 << 12  # of outputs that are copied back as soon as they are written


class WebGpuModel(GpuModel):
    """Calls from several threads take turns."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int,
        program: int = 0,
        device: Any = None,
        parent: WebGpuModel | None = None,
    ) -> None:
        """`parent` has already read the code, and lends an entry point its weights and faults."""
        super().__init__(folder, manifest, threads, program)
        code = (
            parent._code
            if parent
            else {manifest.library: manifest.content(folder, manifest.library)}
        )
        plan = json.loads(code[manifest.library])
        self._program = plan["programs"][program]
        entries = [point.program for point in manifest.entry_points]
        self._faults = plan["faults"]
        self._lock: threading.Lock = threading.Lock()
        self.latest_dispatches: list[Dispatch] = []  # the tuner submits them again
        self._turn = 0  # `submit` has two sets of outputs
        self._copies: dict[int, tuple[list[GpuTensor], HostCopy]] = {}  # of small ones, by turn
        self._pool: dict[tuple[str, int], Any] = {}
        with device_errors():
            self.gpu = Gpu(default_device() if device is None else device)
            names = [manifest.library, *(shader_file(self.gpu, x) for x in plan["shaders"])]
            self._code: dict[str, bytes] = {
                name: code.get(name) or manifest.content(folder, name) for name in names
            }
            self._dispatcher = Dispatcher(self.gpu, self._code, plan["shaders"], self._program)
            self._record: Any = self.gpu.storage(4 * _FAULT_WORDS, "The fault record")
            self._uploaded: dict[tuple[int, int], Any] = {}  # by offset and size
            if parent and program in entries:
                self._record, self._lock, self._uploaded = (
                    parent._record,
                    parent._lock,
                    parent._uploaded,
                )
            elif self._program["weights"]:
                readers = [plan["programs"][number] for number in [program, *entries]]
                self._uploaded = self._upload_weights(
                    {(*x,) for p in readers for x in p["weights"]}
                )
            self._weights = [
                self._uploaded[offset, size] for offset, size in self._program["weights"]
            ]
        self.adapter = "{device}, {backend_type}".format_map(self.gpu.device.adapter.info)
        self.most_tensor_bytes = self.gpu.most_bytes

    def _exact(self, array: NDArray[Any], what: str) -> NDArray[Any]:
        """The shaders of format 1 would clamp a large integer."""
        if self.manifest.format_version == 1 and array.dtype.kind in "iu" and array.itemsize == 8:
            beyond = array[array != array.astype(np.int32)]
            if beyond.size:
                raise GqaError(f"{what} holds {beyond[0]}, outside this artifact's 32 bits.")
        return array

    def _upload_weights(self, ranges: set[tuple[int, int]]) -> dict[tuple[int, int], Any]:
        gpu, manifest = self.gpu, self.manifest
        buffers, start = [gpu.storage(size, "A weight") for _, size in ranges], 0
        for name in manifest.weights:
            for chunk in manifest.chunks(self.folder, name):
                for buffer, (offset, size) in zip(buffers, ranges, strict=True):
                    first, end = max(offset, start), min(offset + size, start + len(chunk))
                    if first < end:
                        part = memoryview(chunk)[first - start : end - start]
                        gpu.queue.write_buffer(buffer, first - offset, part)
                gpu.queue.submit([])  # which lets wgpu free its copy
                start += len(chunk)
        if start < max(map(sum, ranges)):
            raise GqaError(f"The manifest in {self.folder} is damaged: it lists too few weights.")
        return dict(zip(ranges, buffers, strict=True))

    def _other_program(self, program: int) -> WebGpuModel:
        return WebGpuModel(self.folder, self.manifest, self.threads, program, self.gpu.device, self)

    def new_cache(self, shape: Sequence[int], dtype: str) -> GpuTensor:
        try:
            like = np.broadcast_to(np.zeros((), tensors.numpy_dtype(dtype)), shape)
        except (TypeError, ValueError) as error:
            raise GqaError(f"No tensor is {dtype!r} with the shape {shape!r}: {error}") from error
        with device_errors():
            buffer = self.gpu.storage(like.nbytes, "A cache")
        return GpuTensor(self.gpu, buffer, like.shape, like.dtype.name)

    def to_device(self, array: NDArray[Any]) -> GpuTensor:
        """An input that is not copied again at each call."""
        array = tensors.as_array(array)
        if array.dtype.hasobject:
            raise GqaError("The array holds objects, not numbers.")
        tensor = self.new_cache(array.shape, array.dtype.name)
        array = np.ascontiguousarray(array, tensors.numpy_dtype(tensor.dtype))  # in our byte order
        with device_errors():
            self.gpu.write(tensor.buffer, self._exact(array, "The array"))
        return tensor

    def enqueue(self, feeds: Mapping[str, Any], *, inplace: bool = False) -> list[GpuTensor]:
        """As `run`, but it neither waits nor copies back. The next call reuses the outputs."""
        with device_errors(), self._lock:
            outputs, rest = self._start(feeds, IN_PLACE * inplace)
            self.gpu.queue.submit([rest])
            return outputs

    def submit(self, feeds: Mapping[str, Any]) -> list[Any]:
        with device_errors(), self._lock:
            self._turn = 1 - self._turn
            self._copies.pop(self._turn, None)
            outputs, rest = self._start(feeds, IN_PLACE, f"submitted {self._turn}")
            outputs = self._without_caches(outputs)
            if sum(output.nbytes for output in outputs) <= _SMALL_BYTES:
                # A copy that `read` made would wait behind the next step.
                self._copies[self._turn] = outputs[:], self._copy(outputs, rest)
            else:
                self.gpu.queue.submit([rest])
            return outputs

    def read(self, outputs: Sequence[Any]) -> list[NDArray[Any]]:
        with device_errors(), self._lock:
            for turn, (copied, copy) in self._copies.items():
                if copied == list(outputs):
                    del self._copies[turn]
                    record, *contents = copy.contents()
                    if not record.any():
                        return list(map(GpuTensor.viewed, outputs, contents))
                    break
            return self._read(outputs)

    def latest_calls(self) -> list[int]:
        """For each of `latest_dispatches`, the number of its call in calls.json."""
        return [step["call"] for step in self._dispatcher.running]

    def synchronize(self) -> None:
        """Waits for the GPU, and raises if a kernel has met bad lengths or indices."""
        with device_errors(), self._lock:
            self._read([])

    def _run(self, feeds: Mapping[str, Any], flags: int) -> list[Any]:
        with device_errors(), self._lock:
            started, rest = self._start(feeds, flags)
            outputs = list[Any](started)
            pasts = {i: feeds[self._names[past]] for i, past in self._pasts(flags).items()}
            wanted = [i for i in range(len(outputs)) if not isinstance(pasts.get(i), GpuTensor)]
            arrays = self._read([outputs[i] for i in wanted], rest)
        example = next(iter(feeds.values()), None)
        for i, array in zip(wanted, arrays, strict=True):
            if i in pasts:
                tensors.as_array(pasts[i])[...] = array
            outputs[i] = tensors.like(example, array) if tensors.is_foreign(example) else array
        return [pasts.get(i, output) for i, output in enumerate(outputs)]

    def _pasts(self, flags: int) -> dict[int, int]:
        """The input that each output is written into."""
        pasts = enumerate(output["past"] for output in self._program["outputs"])
        return {i: past for i, past in pasts if past is not None and flags & IN_PLACE}

    def _start(
        self, feeds: Mapping[str, Any], flags: int, place: str = "output"
    ) -> tuple[list[GpuTensor], Any]:
        """Gives the outputs, and the call's last command buffer, which is still to be submitted."""
        self._check_request(feeds, flags)
        program, pasts = self._program, self._pasts(flags)
        given = [feeds[name] for name in self._names]
        inputs = list(map(self._checked, given, self.signature.inputs, program["inputs"]))
        self._check_pasts(list(pasts.values()), given)
        values = self._dispatcher.measure(inputs, flags)
        bound = [self._input_buffer(i, value) for i, value in enumerate(inputs)]
        outputs = []
        for i, info in enumerate(program["outputs"]):
            if i in pasts and isinstance(past := inputs[pasts[i]], GpuTensor):
                outputs.append(past)
                continue
            shape = [values[size] for size in info["shape"]]
            size, what = byte_count(shape, info["dtype"]), f"The output {info['name']!r}"
            buffer = bound[pasts[i]] if i in pasts else self._pooled(place, i, size, what)
            outputs.append(GpuTensor(self.gpu, buffer, shape, info["dtype"]))
        workspace = [
            self._pooled("workspace", i, values[size], "An intermediate tensor")
            for i, size in enumerate(program["workspace"])
        ]
        written = [output.buffer for output in outputs]
        uses = Counter(bound)
        if any(uses.get(buffer, 0) > (i in pasts) for i, buffer in enumerate(written)):
            raise GqaError(
                "An output would be written over an input: they share a buffer. Each past needs "
                "its own, and an output of enqueue cannot be an input of the same model."
            )
        buffers = [self._record, *bound, *written, *self._weights, *workspace]
        submits = self._dispatcher.prepare(buffers)
        self.latest_dispatches = [dispatch for dispatches in submits for dispatch in dispatches]
        for dispatches in submits[:-1]:
            self.gpu.queue.submit([self.gpu.encode(dispatches)])
        return outputs, self.gpu.encode(submits[-1])

    def _checked(self, value: Any, info: TensorInfo, planned: Mapping[str, Any]) -> Any:
        if not isinstance(value, GpuTensor):
            value = tensors.as_array(tensors.compact(value, info))
        elif value.gpu.device is not self.gpu.device:
            raise GqaError(f"Input {info.name!r} is on another device.")
        elif value.dtype != info.dtype:
            raise GqaError(
                f"Input {info.name!r} is {value.dtype}, but the model takes {info.dtype}."
            )
        elif planned["gives_sizes"]:
            value = value.numpy()
        if len(value.shape) != len(info.shape):
            raise GqaError(f"{info.name!r} has rank {len(value.shape)}, not {len(info.shape)}.")
        return value

    def _check_pasts(self, pasts: Sequence[int], given: list[Any]) -> None:
        if on_host := [index for index in pasts if not isinstance(given[index], GpuTensor)]:
            arrays = [np.empty(0) if isinstance(x, GpuTensor) else x for x in given]
            for index in on_host:
                self._check_writable(index, arrays, [None] * len(given))

    def _input_buffer(self, index: int, value: Any) -> Any:
        if isinstance(value, GpuTensor):
            return value.buffer
        if not self._program["inputs"][index]["is_bound"]:
            return None
        what = f"Input {self._names[index]!r}"
        buffer = self._pooled("input", index, value.nbytes, what)
        self.gpu.write(buffer, self._exact(value, what))
        return buffer

    def _pooled(self, place: str, index: int, size: int, what: str) -> Any:
        """It grows by more than is needed, so that most decode steps allocate nothing."""
        held = self._pool.get((place, index))
        if held is None or held.size < size:
            held = self.gpu.storage(size, what, spare=0 if held is None else size // 4)
            self._pool[place, index] = held
        return held

    def _copy(self, outputs: Sequence[GpuTensor], *commands: Any) -> HostCopy:
        sources = [(self._record, 4 * _FAULT_WORDS), *((x.buffer, x.nbytes) for x in outputs)]
        return HostCopy(self.gpu, sources, *commands)

    def _read(self, outputs: Sequence[GpuTensor], *commands: Any) -> list[NDArray[Any]]:
        record, *contents = self._copy(outputs, *commands).contents()
        count, code, *values = record.view(np.int32).tolist()
        if count:
            self.gpu.write(self._record, np.zeros(_FAULT_WORDS, np.int32))
            raise filled_error(self._faults[str(code)], values)
        return list(map(GpuTensor.viewed, outputs, contents))
