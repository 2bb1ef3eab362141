"""Brings what a user passes into the form that a library takes, and results back."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.support.errors import GqaError

_CACHE_LINE = 64
# NumPy knows these only through ml_dtypes, and cannot export them with DLPack.
_RAW_BITS = {"bfloat16": np.uint16, "float8_e4m3fn": np.uint8}


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(import_module("ml_dtypes"), name) if name in _RAW_BITS else name)


def aligned_zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Starts on a cache line, so that no vector load spans two. Pages are mapped on first use."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def is_exportable(info: TensorInfo) -> bool:
    return info.dtype not in _RAW_BITS


def is_foreign(value: Any) -> bool:
    """Whether it is another framework's tensor."""
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def compact(value: Any, info: TensorInfo) -> Any:
    """The value itself if the library can use its memory; otherwise a copy."""
    try:
        if is_foreign(value):
            tensor = tvm_ffi.from_dlpack(value)
            dtype = str(tensor.dtype)
            usable = tensor.is_contiguous() and tensor.data_ptr() % tensor.dtype.itemsize == 0
            result = value if usable else np.require(as_array(value), requirements=["C", "A"])
        else:
            # As in ONNX Runtime, only plain Python values are converted to the input's type.
            wanted = None if isinstance(value, np.ndarray | np.generic) else numpy_dtype(info.dtype)
            result = np.require(np.asarray(value, wanted), requirements=["C", "A"])
            dtype = str(result.dtype)
            if not info.declared_shape and result.ndim != len(info.shape):
                # ONNX Runtime checks no rank here, and reads lengths and scales as flat lists.
                is_flat = len(info.shape) == 1 or (dtype == "int32" and result.size == 1)
                result = result.reshape([-1] * len(info.shape)) if is_flat else result
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise GqaError(f"Input {info.name!r} cannot be read as a tensor: {error}") from error
    if dtype != info.dtype:
        raise GqaError(f"Input {info.name!r} is {dtype}, but the model takes {info.dtype}.")
    return result


def exported(value: Any) -> Any:
    """An argument for a call with RAW_BITS."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "V" or value.dtype.type.__name__ in _RAW_BITS:
        value = value.view(f"u{value.itemsize}")
    # Only DLPack 1.0 can export a read-only array, and tvm_ffi asks for the older form.
    return (
        value
        if value.flags.writeable
        else tvm_ffi.from_dlpack(value.__dlpack__(max_version=(1, 0)))
    )


def as_array(value: Any) -> NDArray[Any]:
    if not is_foreign(value):
        return np.asarray(value)
    name = str(tvm_ffi.from_dlpack(value).dtype)
    if name in _RAW_BITS and (bits := getattr(_framework(value), _RAW_BITS[name].__name__, None)):
        return np.from_dlpack(value.view(bits)).view(numpy_dtype(name))
    return np.from_dlpack(value)


def _framework(tensor: Any) -> Any:
    return sys.modules[type(tensor).__module__.partition(".")[0]]


def like(example: Any, array: NDArray[Any]) -> Any:
    """The array as a tensor of the example's framework, without a copy."""
    framework = _framework(example)
    if not hasattr(framework, "from_dlpack"):
        return array
    if (name := array.dtype.name) in _RAW_BITS:
        return framework.from_dlpack(array.view(_RAW_BITS[name])).view(getattr(framework, name))
    return framework.from_dlpack(array)
