"""A model on a GPU. targets/cuda/glue/gqa_cuda.h is the other side."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import Manifest, TensorInfo
from gqa_compiler.runtime import library, tensors
from gqa_compiler.runtime.library import IN_PLACE, MISMATCH, RAW_BITS
from gqa_compiler.runtime.model import DeviceCache, GpuModel
from gqa_compiler.runtime.native import NativeModel
from gqa_compiler.support.errors import GqaError

_ON_GPU = (tvm_ffi.DLDeviceType.kDLCUDA, tvm_ffi.DLDeviceType.kDLCUDAManaged)
_UNSYNCHRONIZED = -1  # as DLPack's stream
_SUBMIT = IN_PLACE | 16  # GQA_CUDA_QUEUE


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class CudaCache(DeviceCache):
    """A zeroed cache that stays on the GPU, for callers with neither PyTorch nor CuPy."""

    def __init__(
        self,
        program: library.LoadedProgram,
        shape: Sequence[int],
        dtype: str,
        memory: CudaCache | None = None,
    ) -> None:
        """With `memory`, it is the start of that larger tensor."""
        self.shape, self._program, kind = tuple(shape), program, tvm_ffi.dtype(dtype)
        self.dtype, self._memory = tensors.numpy_dtype(dtype), memory
        self.ticket = 0  # of the submit that wrote it
        self._head_bytes = math.prod(shape[2:]) * kind.itemsize
        self.nbytes = math.prod(shape[:2]) * self._head_bytes
        if memory:
            self.address: int = memory.address
        else:
            self.address = program.library.gqa_cuda_allocate(program.handle, self.nbytes)
            if not self.address:
                raise program.last_error()
            weakref.finalize(self, self._free, program, self.address).atexit = False
        device = tvm_ffi.DLDeviceType.kDLCUDA, program.library.gqa_cuda_device(program.handle)
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        self._tensor = _DLTensor(
            self.address, device, len(shape), (kind.type_code, kind.bits, 1), sizes
        )
        self.argument = ctypes.c_void_p(ctypes.addressof(self._tensor))

    @staticmethod
    def _free(program: library.LoadedProgram, data: int) -> None:
        program.library.gqa_cuda_free(program.handle, data)

    def start_with(self, shorter: CudaCache) -> None:
        program = self._program
        is_pool = self.shape[1:] == shorter.shape[1:]
        size = shorter.nbytes if is_pool else shorter._head_bytes
        for head in range(1 if is_pool else math.prod(self.shape[:2])):
            ends = (cache.address + head * cache._head_bytes for cache in (self, shorter))
            if program.library.gqa_cuda_copy(program.handle, *ends, size):
                raise program.last_error()

    def fetch(self) -> NDArray[Any]:
        """A copy on the host. An output of `submit` waits for no later one."""
        array, program = np.empty(self.shape, self.dtype), self._program
        calls, copy = program.library, (array.ctypes.data, self.address, self.nbytes)
        if (
            calls.gqa_cuda_read(program.handle, self.ticket, *copy)
            if self.ticket
            else calls.gqa_cuda_synchronize(program.handle)
            or calls.gqa_cuda_copy(program.handle, *copy)
        ):
            raise program.last_error()
        return array


def _is_on_gpu(value: Any) -> bool:
    return tensors.is_foreign(value) and value.__dlpack_device__()[0] in _ON_GPU


class _Framework:
    """PyTorch or CuPy: the current stream, and new tensors."""

    def __init__(self, example: Any) -> None:
        self._example = example
        homes = [kind.__module__.partition(".")[0] for kind in type(example).__mro__]
        if not (name := next((home for home in homes if home in ("torch", "cupy")), None)):
            raise GqaError(f"Tensors on a GPU must be PyTorch's or CuPy's, not {homes[0]}'s.")
        self._module, self._is_torch = sys.modules[name], name == "torch"

    @property
    def stream(self) -> int:
        if self._is_torch:
            return self._module.cuda.current_stream(self._example.device).cuda_stream
        return self._module.cuda.get_current_stream().ptr

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        try:
            if self._is_torch:
                kind = getattr(self._module, dtype)
                return self._module.empty(shape, dtype=kind, device=self._example.device)
            with self._example.device:
                return self._module.empty(shape, tensors.numpy_dtype(dtype))
        except (MemoryError, RuntimeError, ValueError) as error:
            raise GqaError(f"Cannot allocate an output on the GPU: {error}") from error


def _framework_of(values: Collection[Any]) -> _Framework | None:
    if (example := next(filter(_is_on_gpu, values), None)) is None:
        return None
    framework = _Framework(example)
    others = (x for x in values if type(x) is not type(example) and _is_on_gpu(x))
    if any(_Framework(x).stream != framework.stream for x in others):
        raise GqaError("The inputs mix PyTorch and CuPy, whose current streams differ.")
    return framework


class CudaModel(NativeModel, GpuModel):
    """Calls on GPU tensors only enqueue work, on their framework's current stream."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int,
        program: int = 0,
        parent: NativeModel | None = None,
    ) -> None:
        super().__init__(folder, manifest, threads, program, parent)
        # Two sets of outputs of `submit`, the older first, and the memory that each has grown to.
        self._submitted: list[tuple[list[CudaCache], dict[str, CudaCache]]] = [([], {}), ([], {})]
        calls, pointer, size = self._program.library, ctypes.c_void_p, ctypes.c_int64
        calls.gqa_cuda_use_stream.argtypes = [pointer]
        calls.gqa_cuda_synchronize.argtypes = calls.gqa_cuda_device.argtypes = [pointer]
        calls.gqa_cuda_allocate.argtypes, calls.gqa_cuda_allocate.restype = [pointer, size], pointer
        calls.gqa_cuda_copy.argtypes = [pointer, pointer, pointer, size]
        calls.gqa_cuda_free.argtypes = [pointer, pointer]
        if hasattr(calls, "gqa_cuda_read"):  # a library of format 1 queues no calls
            calls.gqa_cuda_read.argtypes = [pointer, size, pointer, pointer, size]
            calls.gqa_cuda_ticket.restype = size

    def synchronize(self) -> None:
        """Waits for the GPU, and raises if a kernel has met bad lengths or indices."""
        if self._program.library.gqa_cuda_synchronize(self._program.handle):
            raise self._program.last_error()

    def new_cache(self, shape: Sequence[int], dtype: str) -> CudaCache:
        self._program.library.gqa_cuda_use_stream(0)
        return CudaCache(self._program, shape, dtype)

    def upload(self, array: NDArray[Any]) -> CudaCache:
        """A copy on the GPU."""
        tensor, program = self.new_cache(array.shape, array.dtype.name), self._program
        array = np.ascontiguousarray(array)
        if program.library.gqa_cuda_copy(
            program.handle, tensor.address, array.ctypes.data, array.nbytes
        ):
            raise program.last_error()
        return tensor

    def enqueue(
        self, stream: int, feeds: Mapping[str, Any], outputs: Sequence[CudaCache], *, inplace: bool
    ) -> None:
        """Runs on uploaded tensors without waiting. In place, `outputs` omits the presents."""
        program = self._program
        program.library.gqa_cuda_use_stream(stream)
        arguments = [_argument(feeds[info.name], info) for info in self.signature.inputs]
        arguments += [output.argument for output in outputs]
        if program.run(program.handle, IN_PLACE * inplace | RAW_BITS, *arguments):
            raise program.last_error()

    def submit(self, feeds: Mapping[str, Any]) -> list[Any]:
        calls, (outputs, memory) = self._program.library, self._submitted[0]
        calls.gqa_cuda_use_stream(0)
        if not (outputs and self._submit_as_before(feeds, outputs)):
            outputs[:] = self._submit_checked(feeds, memory)
        self._submitted.reverse()
        ticket = calls.gqa_cuda_ticket()
        for output in outputs:
            output.ticket = ticket
        return outputs[:]

    def _submit_as_before(self, feeds: Mapping[str, Any], outputs: list[CudaCache]) -> bool:
        """Assumes plain arrays and the same outputs. Otherwise the library runs nothing."""
        program = self._program
        try:
            given = [feeds[name] for name in self._names] + outputs
            if len(feeds) != len(self._names):
                return False
            arguments = [x if type(x) is np.ndarray else x.argument for x in given]
            status = program.run(program.handle, _SUBMIT, *arguments)
        except Exception:  # The checked call finds the cause.
            return False
        if status and status != MISMATCH:
            raise program.last_error()
        return not status

    def _submit_checked(
        self, feeds: Mapping[str, Any], memory: dict[str, CudaCache]
    ) -> list[CudaCache]:
        signature, program, outputs = self.signature, self._program, []
        if not hasattr(program.library, "gqa_cuda_read"):
            raise GqaError("submit needs an artifact of a later release. Compile the model again.")
        self._check_request(feeds, IN_PLACE)
        arguments = [_argument(feeds[info.name], info) for info in signature.inputs]
        shapes = zip(signature.outputs, self._output_shapes(arguments, IN_PLACE), strict=True)
        for info, shape in self._without_caches(list(shapes)):
            size = math.prod(shape)
            if info.name not in memory or memory[info.name].shape[0] < size:
                # Room to spare, so that a growing batch seldom waits for new memory.
                memory[info.name] = self.new_cache([size + size // 2], info.dtype)
            outputs.append(CudaCache(program, shape, info.dtype, memory[info.name]))
        arguments += [output.argument for output in outputs]
        if program.run(program.handle, _SUBMIT | RAW_BITS, *arguments):
            raise program.last_error()
        return outputs

    def read(self, outputs: Sequence[Any]) -> list[NDArray[Any]]:
        return [output.fetch() for output in outputs]

    def _run(self, feeds: Mapping[str, Any], flags: int) -> list[Any]:
        self._check_request(feeds, flags)
        framework = _framework_of(feeds.values())
        self._program.library.gqa_cuda_use_stream(framework.stream if framework else 0)
        if framework is None and not any(isinstance(x, CudaCache) for x in feeds.values()):
            return self._run_checked(feeds, flags)
        signature, program = self.signature, self._program
        pasts = signature.caches if flags & IN_PLACE else {}
        for past in pasts.values():
            if not (isinstance(feeds[past], CudaCache) or _is_on_gpu(feeds[past])):
                raise GqaError(f"inplace needs {past!r} on the GPU, as other inputs are.")
        arguments = [_argument(feeds[info.name], info) for info in signature.inputs]
        shapes = self._output_shapes(arguments, flags)
        outputs = []
        for info, shape in zip(signature.outputs, shapes, strict=True):
            if info.name in pasts:
                outputs.append(feeds[pasts[info.name]])
                continue
            outputs.append(
                framework.empty(shape, info.dtype) if framework else self._empty(shape, info)
            )
            arguments.append(_argument(outputs[-1], info))
        if program.run(program.handle, flags | RAW_BITS, *arguments):
            raise program.last_error()
        return outputs

    def _empty(self, shape: tuple[int, ...], info: TensorInfo) -> Any:
        try:
            return np.empty(shape, tensors.numpy_dtype(info.dtype))
        except (MemoryError, ValueError) as error:
            raise GqaError(f"Out of memory for the output {info.name!r}: {error}") from error


def _argument(value: Any, info: TensorInfo) -> Any:
    if isinstance(value, CudaCache):
        return value.argument
    if not _is_on_gpu(value):
        return tensors.exported(tensors.compact(value, info))
    try:
        tensor = tvm_ffi.from_dlpack(value.__dlpack__(stream=_UNSYNCHRONIZED))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise GqaError(f"Input {info.name!r} cannot be read as a tensor: {error}") from error
    if str(tensor.dtype) != info.dtype:
        raise GqaError(f"Input {info.name!r} is {tensor.dtype}, but the model takes {info.dtype}.")
    return tensor
