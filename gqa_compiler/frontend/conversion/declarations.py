"""The types and shapes that an ONNX file declares, as Relax types."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax
from tvm.ir import Var

from gqa_compiler.artifact.manifest import ELEMENT_TYPES, TensorInfo
from gqa_compiler.frontend.conversion.operand_axes import axis_names, axis_roles, operand_of
from gqa_compiler.ir.shapes import MAX_SIZE, Size, tensor_type
from gqa_compiler.support.errors import GqaError

MAX_RANK = 8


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
    dims = [_reported(dim) for dim in value.shape or []]
    return TensorInfo(value.name or "", dtype, list(dims), list(dims))


def _reported(dim: int | ir.SymbolicDim) -> int | str | None:
    """ONNX Runtime reads a negative size as an unknown one."""
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None


class Declarations:
    """Dimensions with one name are one symbol. As in ONNX Runtime, "a + b" is only a name."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[str, str], Var] = {}

    def type_of(self, value: ir.Value) -> relax.TensorType:
        dtype, operand = element_type(value), operand_of(value)
        if value.shape is not None:
            dims = [_reported(dim) for dim in value.shape]
        elif operand is not None:
            dims = [None] * len(axis_roles(operand))
        else:
            raise GqaError("it has no declared shape; its dimensions may be symbolic")
        if len(dims) > MAX_RANK:
            raise GqaError(f"it has rank {len(dims)}, above the limit of {MAX_RANK}")
        if operand == "total_sequence_length":
            dims = [dim if isinstance(dim, int) else 1 for dim in dims]
        names = axis_names(value) or [None] * len(dims)
        return tensor_type(list(map(self._size, dims, names)), dtype)

    def name_of(self, size: Size) -> int | str | None:
        """A size as a file would declare it."""
        if isinstance(size, int):
            return size
        return next(
            (name for (name, _), known in self._symbols.items() if known.same_as(size)), None
        )

    def _size(self, dim: int | str | None, name: tuple[str, str] | None) -> Size:
        if isinstance(dim, int) and dim > MAX_SIZE:
            raise GqaError(f"it has a dimension of {dim}, above the limit of {MAX_SIZE}")
        if isinstance(dim, int):
            return dim
        if name is None:
            return Var("unnamed", "int64")
        return self._symbols.setdefault(name, Var(name[0], "int64"))
