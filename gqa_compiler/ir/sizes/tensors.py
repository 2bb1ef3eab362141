"""The type and symbolic shape of every value, and the contents of those that hold sizes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.ir.onnx_nodes import constant_in, operand, operator
from gqa_compiler.ir.sizes.axis_names import axis_names
from gqa_compiler.ir.sizes.contents import (
    FOLLOWED,
    MAX_CONTENTS,
    SIZE_TYPES,
    Contents,
    follow,
    mapped,
)
from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.polynomial import Dims, Poly, Symbol, product
from gqa_compiler.support.errors import Unproven


class Element(NamedTuple):
    """The meaning of a symbol that stands for run-time data."""

    tensor: ir.Value
    offset: int


class Tensors:
    def __init__(self, model: ir.Model, facts: Facts, *, inputs_may_be_fed: bool = False) -> None:
        """`inputs_may_be_fed`: an initializer that is also an input is only a default."""
        self.facts = facts
        self.opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx", 1))
        self.malformed: dict[ir.Node, str] = {}  # nothing is known of their outputs
        self.believed: set[ir.Value] = set()  # their rank and constant sizes are as declared
        self._graph = model.graph
        self._inputs_may_be_fed = inputs_may_be_fed and model.ir_version >= 4
        self._known: dict[ir.Value, tuple[ir.DataType | None, Dims | None]] = {}
        self._folded: dict[ir.Value, NDArray[Any]] = {}
        self._contents: dict[ir.Value, Contents | None] = {}
        self._axes: dict[Poly, list[tuple[ir.Value, int]]] = {}

    def record(self, value: ir.Value, dtype: ir.DataType | None, shape: Dims | None) -> None:
        self._known[value] = dtype, shape
        for axis, size in enumerate(shape or ()):
            if size.symbols and value.graph is self._graph:
                self._axes.setdefault(size, []).append((value, axis))

    def record_array(self, value: ir.Value, dtype: ir.DataType, array: NDArray[Any]) -> None:
        """A constant, or an array of sizes."""
        self.record(value, dtype, tuple(map(Poly.of, array.shape)))
        (self._contents if array.dtype == object else self._folded)[value] = array

    def declared(self, value: ir.Value, axis: int) -> Poly:
        """A size as the file declares it. As in ONNX Runtime, "a + b" is only a name."""
        if value.shape is not None:
            if isinstance(dim := value.shape[axis], int) and dim >= 0:
                return Poly.of(dim)
            if (name := axis_names(value)[axis]) is not None:
                return Poly.of(Symbol(*name))
        return self.facts.unknown((value, axis, "size"))

    def axes_of_size(self, size: Poly) -> list[tuple[ir.Value, int]]:
        """Where a symbolic size can be read from, graph inputs first."""
        return self._axes.get(size, [])

    def constant(self, value: ir.Value) -> ir.TensorProtocol | None:
        return None if value.is_graph_input() and self._inputs_may_be_fed else constant_in(value)

    def array(self, value: ir.Value) -> NDArray[Any] | None:
        if value in self._folded:
            return self._folded[value]
        return None if (tensor := self.constant(value)) is None else tensor.numpy()

    def known(self, value: ir.Value) -> tuple[ir.DataType | None, Dims | None]:
        return self._known.get(value, (None, None))

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        if value is None or (dtype := self.known(value)[0]) is None:
            raise Unproven("the type of an input is unknown")
        return dtype

    def shape(self, value: ir.Value | None, rank: int | None = None) -> Dims:
        if value is None or (shape := self.known(value)[1]) is None:
            raise Unproven("the rank of an input is unknown")
        if rank not in (None, len(shape)):
            raise Unproven(f"an input has {len(shape)} axes where {rank} are expected")
        return shape

    def sizes(self, value: ir.Value | None, what: str = "its sizes") -> Dims:
        """The elements of a tensor that decides a shape."""
        if value is None or (contents := self.contents(value)) is None:
            raise Unproven(f"{what} must be a small int32 or int64 tensor of static shape")
        return tuple(contents.flat)

    def contents(self, value: ir.Value) -> Contents | None:
        """Of a small tensor of integers or booleans. Run-time data are unknowns."""
        pending = [value]
        while pending:
            top, node = pending[-1], pending[-1].producer()
            is_due = top not in self._contents and self._is_small(top) and top not in self._folded
            inputs = node.inputs if node and is_due and operator(node) in FOLLOWED else ()
            if missing := [x for x in inputs if x is not None and x not in self._contents]:
                pending += missing
            elif pending.pop() not in self._contents:
                self._contents[top] = self._derived(top) if self._is_small(top) else None
        return self._contents[value]

    def followed(self, output: ir.Value, dtype: ir.DataType) -> Contents | None:
        """What a node computes, if it does nothing but read a shape or work on contents."""
        node = output.producer()
        if node is None or dtype not in SIZE_TYPES:
            return None
        if operator(node) == "Shape" and self.known(operand(node, 0))[1] is not None:
            return self.shape_read_by(node)
        if operator(node) not in FOLLOWED:
            return None
        given = {value: self.contents(value) for value in node.inputs if value and value.name}
        if any(contents is None for contents in given.values()):
            return None
        operands = [None if value is None else given.get(value) for value in node.inputs]
        return follow(self.facts, output, dtype, operands)

    def shape_read_by(self, node: ir.Node) -> Contents:
        start, end = node.attributes.get_int("start"), node.attributes.get_int("end")
        return np.array(self.shape(node.inputs[0])[start:end], object)

    def _is_small(self, value: ir.Value) -> bool:
        dtype, shape = self.known(value)
        count = product(shape).constant if dtype in SIZE_TYPES and shape is not None else None
        return count is not None and count <= MAX_CONTENTS

    def _derived(self, value: ir.Value) -> Contents | None:
        dtype, shape = self.dtype(value), [size.constant or 0 for size in self.shape(value)]
        if (array := self.array(value)) is not None:
            return mapped(Poly.of, array)
        if (contents := self.followed(value, dtype)) is not None or dtype == ir.DataType.BOOL:
            return contents
        offsets = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return mapped(lambda at: self.facts.unknown(Element(value, at), signed=True), offsets)
