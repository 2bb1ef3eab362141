"""The types and shapes that an ONNX file declares, as Relax types."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence

import onnx_ir as ir
from tvm import relax
from tvm.ir import Var

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.errors import GqaError
from gqa_compiler.shapes import MAX_SIZE, Size, simplified, tensor_type

MAX_RANK = 8
ELEMENT_TYPES = (
    "float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
)  # fmt: skip
_ARITHMETIC: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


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
    """Dimensions with one name are one symbol."""

    def __init__(self, inputs: Sequence[ir.Value]) -> None:
        names = [dim.value for v in inputs for dim in v.shape or [] if not isinstance(dim, int)]
        self._symbols = {name: Var(name, "int64") for name in names if name and name.isidentifier()}
        self._bound = set(self._symbols)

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
        try:
            return simplified(self._evaluate(ast.parse(dim.value, mode="eval").body))
        except (SyntaxError, ValueError, RecursionError):
            # Not a formula of other inputs' dimensions, so just a name.
            return self._symbols.setdefault(dim.value, Var(dim.value, "int64"))

    def _evaluate(self, formula: ast.expr) -> Size:
        match formula:
            case ast.Name(name) if name in self._bound:
                return self._symbols[name]
            case ast.Constant(int(number)) if number <= MAX_SIZE:
                return number
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._evaluate(left), self._evaluate(right))
        raise ValueError(formula)
