"""What converters work with: the values so far, and the Relax function under construction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from tvm import IRModule, relax, tirx
from tvm.ir import Expr, Var

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.lower_sizes import SizeLowering
from gqa_compiler.frontend.conversion.nodes import wired
from gqa_compiler.ir.elementwise import computed
from gqa_compiler.ir.extents import (
    Extent,
    dtype_of,
    expression,
    same_shape,
    shape_of,
    tensor_type,
    truth,
)
from gqa_compiler.ir.interface import Interface, Requirement
from gqa_compiler.ir.module import info_of
from gqa_compiler.ir.ops.memory import Alias, View
from gqa_compiler.ir.sizes.contents import Contents, constants_in
from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.rules import RULES
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import GqaError

# Constants up to this size stay in the IR, where kernels can inline them.
INLINE_ELEMENTS = 64


@dataclass(frozen=True)
class Sizes:
    """A small integer or boolean tensor whose elements are known as symbolic sizes."""

    elements: Contents
    dtype: str

    def simplest(self) -> NDArray[Any] | Sizes:
        """A plain constant if no element is symbolic."""
        return self if (array := constants_in(self.elements)) is None else array.astype(self.dtype)


Value: TypeAlias = NDArray[Any] | Sizes | Expr


class Context:
    def __init__(self, model: ir.Model, module: IRModule) -> None:
        # A proof saves only a check or a copy here, so it is not worth a deep search.
        self.facts = Facts(len(model.graph), disjunctions=3)
        self.tensors = Tensors(model, self.facts)
        self.opset, self.weights = self.tensors.opset, info_of(module).weights
        self.builder = relax.BlockBuilder(module)
        self.interface = Interface()
        self.lowering = SizeLowering(self.facts, self.interface)
        self.values: dict[ir.Value, Value] = {}
        self.attention: dict[AttentionSpec, list[str]] = {}
        self.subject = ""  # the node being converted, for run-time messages
        self.checked_lengths: dict[ir.Value, Expr] = {}
        self._tensors: dict[ir.Value, Expr] = {}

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
        return self.weight(value)

    def _tensor_of_sizes(self, sizes: Sizes) -> Expr:
        def element(*index: Expr) -> Expr:
            result = tirx.const(0, "int64")
            for at, size in np.ndenumerate(sizes.elements):
                here = tirx.all(
                    tirx.const(True), *(truth(i == n) for i, n in zip(index, at, strict=True))
                )
                result = tirx.Select(here, expression(self.lowering.extent(size)), result)
            return result.astype(sizes.dtype)

        return self.compute(sizes.elements.shape, element)

    def constant(self, node: ir.Node, index: int) -> NDArray[Any] | None:
        value = self.value(node, index)
        if value is not None and not isinstance(value, np.ndarray):
            raise GqaError(f"input {index} must be a constant")
        return value

    def record(self, source: ir.Value, value: Value) -> None:
        """Each extent becomes a short polynomial, so that TVM never has to reason about one."""
        if isinstance(value, np.ndarray):
            self.tensors.record_array(source, ir.DataType.from_numpy(value.dtype), value)
        elif isinstance(value, Sizes):
            self.tensors.record_array(source, _data_type(value.dtype), value.elements)
        else:
            shape = self.sizes(*shape_of(value))
            value = self.view(value, self.extents(shape))
            self.tensors.record(source, _data_type(dtype_of(value)), shape)
        self.values[source] = value

    def sizes(self, *extents: Extent) -> Dims:
        return tuple(map(self.lowering.size, extents))

    def extents(self, sizes: Iterable[Poly], what: str = "its sizes") -> list[Extent]:
        return [self.lowering.extent(size, what) for size in sizes]

    def output_shape(self, node: ir.Node) -> list[Extent]:
        """By the operator's shape rule, which also has each run checked for what it requires."""
        return self.extents(RULES[node.op_type](self.tensors, node)[0])

    def sizes_in(self, node: ir.Node, index: int, what: str) -> Dims:
        """The elements of an input that must be known before a run."""
        sizes = self.tensors.sizes(wired(node.inputs, index), what)
        self.extents(sizes, what)
        return sizes

    def emit(self, value: Expr) -> Var:
        return self.builder.emit(value)

    def alias(self, op: Alias, shape: Sequence[Extent], dtype: str, *operands: Extent) -> Var:
        return self.emit(op.typed(tensor_type(shape, dtype), *operands))

    def weight(self, array: NDArray[Any]) -> Var:
        return self.alias(self.weights.add(array), array.shape, array.dtype.name)

    def compute(self, shape: Sequence[Extent], element: Callable[..., Expr], *tensors: Expr) -> Var:
        return self.emit(computed(self.builder, shape, element, *tensors))

    def view(self, tensor: Expr, shape: Sequence[Extent]) -> Expr:
        if same_shape(shape_of(tensor), shape):
            return tensor
        return self.alias(View(), shape, dtype_of(tensor), tensor)

    def add_requirements(self, subject: str) -> None:
        """Has each run checked for the constraints that were recorded since the last call."""
        constraints, self.facts.constraints = self.facts.constraints, []
        faults = map(self.lowering.fault, constraints)
        self.interface.requirements += [Requirement(subject, fault) for fault in faults]

    def conform(self, tensor: Expr, shape: Sequence[Extent], label: str) -> Expr:
        """The tensor, which must have this shape, under these sizes."""
        actual = shape_of(tensor)
        if len(actual) != len(shape):
            raise GqaError(f"{label} has rank {len(actual)}, not {len(shape)}")
        for axis, (have, want) in enumerate(zip(actual, shape, strict=True)):
            self.require_equal(have, want, f"{label} has size {{}} on axis {axis}, not {{}}")
        return self.view(tensor, shape)

    def require_equal(self, have: Extent, want: Extent, message: str) -> None:
        self.facts.require_equal(self.lowering.size(have), self.lowering.size(want), message)

    def require_at_most(self, have: Extent, most: Extent, message: str) -> None:
        self.facts.require_at_most(self.lowering.size(have), self.lowering.size(most), message)


def _data_type(name: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(name))
