"""A graph as generation calls it: one unpadded sequence, with any past and any new tokens."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from gqa_compiler.attention.packing import POSITION_STREAMS
from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.terms import Term, constant_term, number_in
from gqa_compiler.ir.decoder import IDS, KEPT_LOGITS, MASK, POSITIONS
from gqa_compiler.ir.onnx_nodes import made_by, operand
from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.inference import add_leaf, add_node
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly, Symbol, product
from gqa_compiler.ir.sizes.rules import axis_of, listed_axes, static
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

NEW, PAST = (Poly.of(Symbol(name, "sequence")) for name in ("new", "past"))


def shapes_of_one_sequence(
    model: ir.Model, pasts: Collection[str], states: Collection[str]
) -> Tensors:
    tensors = Tensors(model, Facts(len(model.graph)))
    tensors.facts.require((NEW - 1,), "there are no new tokens")
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        add_leaf(tensors, value)
        if value.const_value is None and value.name == KEPT_LOGITS:
            zeros = np.zeros([static(size) for size in tensors.shape(value)], np.int64)
            tensors.record_array(value, tensors.dtype(value), zeros)
        elif value.const_value is None:
            tensors.record(value, value.dtype, _input_shape(tensors, value, pasts, states))
    for node in model.graph:
        add_node(tensors, node)
    return tensors


def _input_shape(
    tensors: Tensors, value: ir.Value, pasts: Collection[str], states: Collection[str]
) -> Dims:
    declared = tensors.shape(value)
    if value.name in states:
        wanted: Dims = (ONE, *declared[1:])
    elif value.name in pasts and len(declared) == 4:
        rows = PAST if declared[2].symbols else declared[2]
        wanted = (ONE, declared[1], rows, declared[3])
    elif value.name == POSITIONS and len(declared) == 3:
        wanted = (Poly.of(POSITION_STREAMS), ONE, NEW)
    elif value.name in (IDS, POSITIONS, MASK):
        wanted = (ONE, PAST + NEW if value.name == MASK else NEW)
    else:
        raise Unproven(f"it has the input {value.name!r}")
    if len(declared) != len(wanted) or any(
        have != want and not have.symbols for have, want in zip(declared, wanted, strict=True)
    ):
        raise Unproven(f"its input {value.name!r} has the shape {value.shape}")
    return wanted


def equals_everywhere(tensors: Tensors, value: ir.Value, wanted: Callable[[Dims], Poly]) -> bool:
    """Whether each element is what `wanted` gives for its index."""

    def check(case: Case, index: Dims) -> bool:
        term, goal = _Unpadded(tensors, case).element(value, index), wanted(index)
        if isinstance(term, Poly):
            return case.equal([term], [goal])
        return not goal.symbols and number_in(term) == goal.constant

    return holds_at_every_index(tensors.facts, tensors.shape(value), check)


def counts_tokens(tensors: Tensors, value: ir.Value, first: Poly) -> bool:
    """Whether it has one integer for each new token, counting up from `first`."""
    dtype, shape = tensors.known(value)
    return (
        dtype in (ir.DataType.INT32, ir.DataType.INT64)
        and [size for size in shape or () if size != ONE] == [NEW]
        and equals_everywhere(tensors, value, lambda index: sum(index, first))
    )


class _Unpadded(Evaluator):
    """Knows that the mask is all ones, and that the positions count the tokens."""

    def _derive(self, value: ir.Value, index: Dims) -> Term:
        tensors = self.tensors
        if value.is_graph_input() and value.const_value is None:
            if value.name == MASK:
                return constant_term(1, tensors.dtype(value))
            if value.name == POSITIONS:
                return PAST + index[-1]
        node = made_by(value, "CumSum", "ReduceMax", "ReduceSum")
        if node is None or tensors.dtype(value) not in (ir.DataType.INT32, ir.DataType.INT64):
            return super()._derive(value, index)
        source = operand(node, 0)
        shape = tensors.shape(source)
        if node.op_type != "CumSum" and product(shape) == ONE:
            return self.element(source, (ZERO,) * len(shape))
        if node.op_type == "ReduceMax" or not equals_everywhere(tensors, source, lambda _: ONE):
            raise Unproven("it is no count")
        axes = [axis_of(axis, len(shape)) for axis in listed_axes(tensors, node, 1)]
        if node.op_type == "CumSum" and not any(x.value for x in node.attributes.values()):
            return index[axes[0]] + 1
        if node.op_type == "ReduceSum" and not node.attributes.get_int("noop_with_empty_axes"):
            return product(shape[axis] for axis in axes or range(len(shape)))
        raise Unproven("it is no count")
