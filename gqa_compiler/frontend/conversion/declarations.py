"""The types and shapes that an ONNX file declares."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.artifact.manifest import ELEMENT_TYPES, TensorInfo
from gqa_compiler.ir.extents import MAX_SIZE
from gqa_compiler.ir.sizes.axis_names import axis_roles, operand_of
from gqa_compiler.ir.sizes.facts import UNKNOWN
from gqa_compiler.ir.sizes.polynomial import ONE, Dims, Poly
from gqa_compiler.ir.sizes.tensors import Tensors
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


def declared_shape(tensors: Tensors, value: ir.Value) -> Dims:
    operand = operand_of(value)
    if value.shape is None and operand is None:
        raise GqaError("it has no declared shape; its dimensions may be symbolic")
    rank = len(axis_roles(operand or "") if value.shape is None else value.shape)
    if rank > MAX_RANK:
        raise GqaError(f"it has rank {rank}, above the limit of {MAX_RANK}")
    shape = tuple(tensors.declared(value, axis) for axis in range(rank))
    if (longest := max((size.constant or 0 for size in shape), default=0)) > MAX_SIZE:
        raise GqaError(f"it has a dimension of {longest}, above the limit of {MAX_SIZE}")
    if operand == "total_sequence_length":
        return tuple(ONE if size.symbols else size for size in shape)
    return shape


def name_of(size: Poly) -> int | str | None:
    """A size as a file would declare it."""
    names = (s.name for s in size.symbols if size == Poly.of(s) and s.scope != UNKNOWN)
    return next(names, size.constant)
