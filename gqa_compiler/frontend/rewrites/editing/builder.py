"""Adds nodes to a graph. Asking twice for the same node gives the first, so layers share work."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from gqa_compiler.ir.sizes.inference import add_leaf, add_node
from gqa_compiler.ir.sizes.polynomial import ONE, Poly, Symbol
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

MIN_OPSET = 11
SWAP_HEADS_AND_ROWS = (0, 2, 1, 3)

# A size stands for an int64 scalar, and a sequence of sizes for an int64 vector.
Operand = ir.Value | Poly | int | Sequence[Poly | int] | None


class Builder:
    def __init__(self, model: ir.Model, tensors: Tensors) -> None:
        self._graph, self._tensors = model.graph, tensors
        self._made: dict[Hashable, ir.Node] = {}
        taken = {value.name for node in self._graph.all_nodes() for value in node.outputs}
        taken |= {node.name for node in self._graph.all_nodes()}
        taken |= {value.name for value in self._graph.inputs} | set(self._graph.initializers)
        self._names = (name for k in itertools.count() if (name := f"gqac_{k}") not in taken)

    def node(
        self,
        operator: str,
        inputs: Sequence[Operand],
        outputs: int = 1,
        attributes: Mapping[str, Any] | None = None,
    ) -> ir.Node:
        """A new node, never a shared one."""
        domain, _, op_type = operator.rpartition(".")
        values = [self._value(entry) for entry in inputs]
        while values and values[-1] is None:
            values.pop()
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        node = ir.node(op_type, values, attributes, domain=domain, outputs=results)
        node.name = next(self._names)
        self._graph.append(node)
        add_node(self._tensors, node)
        return node

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        values = tuple(self._value(entry) for entry in inputs)
        key = (operator, values, tuple(attributes.items()))
        return self._once(key, lambda: self.node(operator, values, 1, attributes))

    def _once(self, key: Hashable, make: Callable[[], ir.Node]) -> ir.Value:
        if key not in self._made or self._made[key].graph is None:
            self._made[key] = make()
        return self._made[key].outputs[0]

    def joined(self, operator: str, parts: Iterable[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self.op, operator), parts)

    def _value(self, entry: Operand) -> ir.Value | None:
        if entry is None or isinstance(entry, ir.Value):
            return entry
        return self.size(entry) if isinstance(entry, Poly | int) else self.sizes(entry)

    def constant(self, data: ArrayLike, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        with np.errstate(over="ignore"):
            array = np.asarray(data).astype(dtype.numpy())
        key = (dtype, array.shape, array.tobytes())
        return self._once(key, lambda: self.node("Constant", (), 1, {"value": ir.Tensor(array)}))

    def weight(self, tensor: ir.LazyTensor) -> ir.Value:
        tensor.name = next(self._names)
        value = ir.val(tensor.name, tensor.dtype, tensor.shape, const_value=tensor)
        self._graph.register_initializer(value)
        add_leaf(self._tensors, value)
        return value

    def size(self, size: Poly | int) -> ir.Value:
        """Computes a size from the shapes that hold its symbols."""
        size = Poly.of(size)
        if size.constant is not None:
            return self.constant(size.constant)
        if not all(self._holder(Poly.of(symbol)) for symbol in size.symbols):
            return self._read(size)
        return self.polynomial(size, lambda symbol: self._read(Poly.of(symbol)))

    def polynomial(self, size: Poly, value_of: Callable[[Symbol], ir.Value]) -> ir.Value:
        parts = []
        for monomial, coefficient in size.terms or [((), 0)]:
            factors = list(map(value_of, monomial))
            if coefficient != 1 or not factors:
                factors.append(self.constant(coefficient))
            parts.append(self.joined("Mul", factors))
        return self.joined("Add", parts)

    def _holder(self, size: Poly) -> tuple[ir.Value, int] | None:
        for value, axis in self._tensors.axes_of_size(size):
            producer = value.producer()
            if producer is None or producer.graph is not None:
                return value, axis
        return None

    def _read(self, size: Poly) -> ir.Value:
        if (holder := self._holder(size)) is None:
            raise Unproven("a size cannot be read from any tensor")
        return self.op("Gather", self.op("Shape", holder[0]), holder[1])

    def sizes(self, sizes: Sequence[Poly | int]) -> ir.Value:
        polys = [Poly.of(size) for size in sizes]
        constants = [size.constant for size in polys if size.constant is not None]
        if len(constants) == len(polys):
            return self.constant(constants)
        parts = [self.unsqueeze(self.size(s), 0) if s.symbols else self.sizes([s]) for s in polys]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def _takes_attribute(self, operator: str, name: str) -> bool:
        return name in onnx.defs.get_schema(operator, self._tensors.opset).attributes

    def along(self, operator: str, value: ir.Value, *axes: int, **attributes: Any) -> ir.Value:
        """An operator whose axes are an attribute or an input, depending on the opset."""
        if self._takes_attribute(operator, "axes"):
            return self.op(operator, value, axes=axes, **attributes)
        return self.op(operator, value, axes, **attributes)

    def unsqueeze(self, value: ir.Value, *axes: int) -> ir.Value:
        return self.along("Unsqueeze", value, *axes) if axes else value

    def split(self, value: ir.Value, widths: list[int]) -> Sequence[ir.Value]:
        if self._takes_attribute("Split", "split"):
            return self.node("Split", [value], len(widths), {"axis": -1, "split": widths}).outputs
        return self.node("Split", [value, widths], len(widths), {"axis": -1}).outputs

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return (
            value if self._tensors.dtype(value) == dtype else self.op("Cast", value, to=int(dtype))
        )

    def cut(self, value: ir.Value, axis: int, start: Poly | int, end: Poly | int) -> ir.Value:
        size = self._tensors.shape(value)[axis]
        if self._tensors.facts.equal([Poly.of(start), Poly.of(end)], [Poly.of(0), size]):
            return value
        return self.op("Slice", value, [start], [end], [axis])

    def expand(self, value: ir.Value, shape: Sequence[Poly | int]) -> ir.Value:
        """Broadcasts to the given last axes. A size of 1 leaves its axis as it is."""
        have, want = self._tensors.shape(value), [Poly.of(size) for size in shape]
        unchanged = len(have) >= len(want) and all(
            size == ONE or self._tensors.facts.equal([size], [old])
            for size, old in zip(reversed(want), reversed(have), strict=False)
        )
        return value if unchanged else self.op("Expand", value, want)

    def full(self, shape: Sequence[Poly | int], fill: float, dtype: ir.DataType) -> ir.Value:
        return self.op("Expand", self.constant(fill, dtype), shape)

    def count(self, size: Poly | int) -> ir.Value:
        return self.op("Range", 0, size, 1)

    def bias(self, visible: ir.Value, hidden: float, dtype: ir.DataType) -> ir.Value:
        return self.op("Where", visible, self.constant(0, dtype), self.constant(hidden, dtype))

    def zero_unless(self, keep: ir.Value, value: ir.Value) -> ir.Value:
        return self.op("Where", keep, value, self.constant(0, self._tensors.dtype(value)))

    def take_rows(self, value: ir.Value, rows: ir.Value, axis: int) -> ir.Value:
        """`result[b, ..., r, ...] = value[b, ..., rows[b, r], ...]`, with r on `axis`."""
        shape = list(self._tensors.shape(value))
        shape[axis] = self._tensors.shape(rows, 2)[1]
        indices = self.expand(self.spread_rows(rows, axis, len(shape)), shape)
        return self.op("GatherElements", value, indices, axis=axis)

    def spread_rows(self, rows: ir.Value, axis: int, rank: int) -> ir.Value:
        """Gives a [batch, rows] tensor `rank` axes, with the rows on `axis`."""
        return self.unsqueeze(rows, *(k for k in range(1, rank) if k != axis))

    def split_heads(self, value: ir.Value, heads: int) -> ir.Value:
        """[batch, rows, heads * size] to [batch, heads, rows, size]."""
        width = self._tensors.shape(value, 3)[2].constant
        if width is None or heads < 1 or width % heads:
            raise Unproven(f"a hidden size is not a constant multiple of {heads} heads")
        return self.swap(self.op("Reshape", value, [0, 0, heads, width // heads]))

    def merge_heads(self, value: ir.Value) -> ir.Value:
        """[batch, heads, rows, size] to [batch, rows, heads * size]."""
        _, heads, _, size = self._tensors.shape(value, 4)
        return self.op("Reshape", self.swap(value), [0, 0, heads * size])

    def swap(self, value: ir.Value) -> ir.Value:
        return self.op("Transpose", value, perm=SWAP_HEADS_AND_ROWS)
