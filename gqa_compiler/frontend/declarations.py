"""The types and shapes that an ONNX file declares, as Relax types."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax
from tvm.ir import Var

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.errors import GqaError
from gqa_compiler.shapes import MAX_SIZE, Size, tensor_type

MAX_RANK = 8
ELEMENT_TYPES = (
    "float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
)  # fmt: skip


def numpy_name(dtype: ir.DataType | None) -> str:
    if dtype is None or dtype == ir.DataType.UNDEFINED:
        raise GqaError("it has no element type")
    if (name := dtype.numpy().name) not in ELEMENT_TYPES:
        raise GqaError(f"the element type {dtype.name.lower()} is not supported")
    return name


def element_type(value: ir.Value) -> str:
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        raise GqaError(f"it is a {value.type}, not a tensor")
    return numpy_name(value.dtype)


def declared(value: ir.Value, dtype: str) -> TensorInfo:
    dims = [dim if isinstance(dim, int) else dim.value for dim in value.shape or []]
    return TensorInfo(value.name or "", dtype, list(dims), list(dims))


class Declarations:
    """Dimensions with one name are one symbol. As in ONNX Runtime, "a + b" is only a name."""

    def __init__(self) -> None:
        self._symbols: dict[str, Var] = {}

    def type_of(self, value: ir.Value) -> relax.TensorType:
        dtype = element_type(value)
        if value.shape is None:
            raise GqaError("it has no declared shape; its dimensions may be symbolic")
        if len(value.shape) > MAX_RANK:
            raise GqaError(f"it has rank {len(value.shape)}, above the limit of {MAX_RANK}")
        return tensor_type([self._size(dim) for dim in value.shape], dtype)

    def _size(self, dim: int | ir.SymbolicDim) -> Size:
        if isinstance(dim, int) and dim > MAX_SIZE:
            raise GqaError(f"it has a dimension of {dim}, above the limit of {MAX_SIZE}")
        if isinstance(dim, int) and dim >= 0:
            return dim
        if isinstance(dim, int) or not dim.value:
            return Var("unnamed", "int64")
        return self._symbols.setdefault(dim.value, Var(dim.value, "int64"))
