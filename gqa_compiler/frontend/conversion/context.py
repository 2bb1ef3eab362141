"""What converters work with: the values so far, and the Relax function under construction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import tvm_ffi
from numpy.typing import NDArray
from tvm import relax, tirx
from tvm.ir import Expr, Var

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.nodes import wired
from gqa_compiler.ir import ops
from gqa_compiler.ir.elementwise import computed
from gqa_compiler.ir.program import Interface, Requirement, too_large
from gqa_compiler.ir.shapes import (
    Size,
    dtype_of,
    expression,
    provably_equal,
    same_shape,
    shape_of,
    signed_symbol,
    simplified,
    tensor_type,
    truth,
)
from gqa_compiler.ir.weights import WeightTable
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.faults import Fault

# Constants up to this size stay in the IR, where kernels can inline them.
INLINE_ELEMENTS = 64
# In the formula of one size, before it gets a symbol. TVM's time grows steeply with both.
MAX_OPERATIONS, MAX_CHOICES = 64, 3


@dataclass(frozen=True)
class Sizes:
    """A small integer or boolean tensor whose elements are known as symbolic sizes."""

    elements: NDArray[np.object_]
    dtype: str


Value: TypeAlias = NDArray[Any] | Sizes | Expr


def _without_traps(size: Expr) -> Expr:
    """For a kernel. A divisor of 0 was refused before it, but the lowest integer over -1 traps."""

    def quotient(x: tirx.Div) -> Expr:
        traps = tirx.any(truth(x.b == -1), truth(x.b == 0))
        return tirx.if_then_else(traps, 0 - x.a, x)

    return tvm_ffi.structural_map(size, (tirx.Div, quotient))


class Context:
    def __init__(self, opset: int, weights: WeightTable) -> None:
        self.opset, self.weights = opset, weights
        self.builder = relax.BlockBuilder()
        self.interface = Interface()
        self.values: dict[ir.Value, Value] = {}
        self.attention: dict[AttentionSpec, list[str]] = {}
        self.subject = ""  # the node being converted, for run-time messages
        self.checked_lengths: dict[ir.Value, Expr] = {}
        self.read_as_sizes: dict[ir.Value, Value | None] = {}
        self._tensors: dict[ir.Value, Expr] = {}
        self._names: dict[int, list[Var]] = {}  # by their formulas' hash

    def value(self, node: ir.Node, index: int) -> Value | None:
        source = wired(node.inputs, index)
        return None if source is None else self.values[source]

    def dtype(self, node: ir.Node, index: int) -> str:
        """Of an input that is not left out."""
        value = self.value(node, index)
        return str(value.dtype) if isinstance(value, np.ndarray | Sizes) else dtype_of(value)

    def tensor(self, node: ir.Node, index: int) -> Expr:
        """An input as a Relax tensor, or None if it is left out."""
        source = wired(node.inputs, index)
        return None if source is None else self.tensor_of(source)

    def tensor_of(self, source: ir.Value) -> Expr:
        if source not in self._tensors:
            self._tensors[source] = self.materialized(self.values[source])
        return self._tensors[source]

    def materialized(self, value: Value) -> Expr:
        if isinstance(value, Sizes):
            return self._tensor_of_sizes(value)
        if not isinstance(value, np.ndarray):
            return value
        numpy_name(ir.DataType.from_numpy(value.dtype))
        # TVM has no literals of these.
        if value.size <= INLINE_ELEMENTS and value.dtype.name not in ("float8_e4m3fn", "uint64"):
            return relax.const(np.array(value), value.dtype.name)
        return self.call(self.weights.add(value), [], value.shape, value.dtype.name)

    def _tensor_of_sizes(self, sizes: Sizes) -> Expr:
        def element(*index: Expr) -> Expr:
            result = tirx.const(0, "int64")
            for at, size in np.ndenumerate(sizes.elements):
                here = tirx.all(
                    tirx.const(True), *(truth(i == n) for i, n in zip(index, at, strict=True))
                )
                result = tirx.Select(here, _without_traps(expression(size)), result)
            return result.astype(sizes.dtype)

        return self.compute(sizes.elements.shape, element)

    def constant(self, node: ir.Node, index: int) -> NDArray[Any] | None:
        value = self.value(node, index)
        if value is not None and not isinstance(value, np.ndarray):
            raise GqaError(f"input {index} must be a constant")
        return value

    def named(self, size: Size) -> Size:
        """The size, simplified. A long formula becomes a symbol, so that formulas never nest."""
        size, formulas = simplified(size), self.interface.formulas
        parts: list[Expr] = []
        tvm_ffi.structural_walk(expression(size), (Expr, parts.append))
        choices = sum(isinstance(part, tirx.Min | tirx.Max | tirx.Select) for part in parts)
        if len(parts) <= MAX_OPERATIONS and choices <= MAX_CHOICES:
            return size
        names = self._names.setdefault(tvm_ffi.structural_hash(size), [])
        for name in names:
            if tvm_ffi.structural_equal(formulas[name], size):
                return name
        names.append(signed_symbol(f"formula {len(formulas)}"))
        formulas[names[-1]] = size
        self.interface.require(Requirement(self.subject, too_large(names[-1])))
        return names[-1]

    def emit(self, value: Expr) -> Var:
        return self.builder.emit(value)

    def call(self, op: ops.Op, arguments: Sequence[Size], shape: Sequence[Size], dtype: str) -> Var:
        return self.emit(
            ops.call(op, [expression(a) for a in arguments], tensor_type(shape, dtype))
        )

    def compute(self, shape: Sequence[Size], element: Callable[..., Expr], *tensors: Expr) -> Var:
        return self.emit(computed(self.builder, shape, element, *tensors))

    def view(self, tensor: Expr, shape: Sequence[Size]) -> Expr:
        if same_shape(shape_of(tensor), shape):
            return tensor
        return self.call(ops.View(), [tensor], shape, dtype_of(tensor))

    def refuse(self, condition: Expr, message: str, *values: Size) -> None:
        """Fails now if the condition always holds; otherwise each call is checked for it."""
        decided = simplified(truth(condition))
        if not isinstance(decided, int):
            fault = Fault(decided, message, tuple(map(expression, values)))
            self.interface.require(Requirement(self.subject, fault))
        elif decided:
            raise GqaError(message.format(*values))

    def conform(self, tensor: Expr, shape: Sequence[Size], label: str) -> Expr:
        """The tensor, which must have this shape, under these sizes."""
        actual = shape_of(tensor)
        if len(actual) != len(shape):
            raise GqaError(f"{label} has rank {len(actual)}, not {len(shape)}")
        for axis, (have, want) in enumerate(zip(actual, shape, strict=True)):
            self.require_equal(have, want, f"{label} has size {{}} on axis {axis}, not {{}}")
        return self.view(tensor, shape)

    def require_equal(self, have: Size, want: Size, message: str) -> None:
        if provably_equal(have, want):
            return
        self.refuse(expression(have) != expression(want), message, have, want)
        if isinstance(have, Var) and isinstance(want, int):
            self.interface.derived[have] = want
