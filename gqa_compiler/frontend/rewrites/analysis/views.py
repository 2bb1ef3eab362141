"""Proves that one tensor is another with its elements moved or repeated."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.movement import Place, move_of
from gqa_compiler.frontend.rewrites.analysis.terms import FUNCTIONS
from gqa_compiler.ir.onnx_nodes import operand, operator
from gqa_compiler.ir.sizes.polynomial import Dims
from gqa_compiler.ir.sizes.tensors import Tensors

KERNEL_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_DETERMINISTIC = {
    *FUNCTIONS, "Concat", "Expand", "Gather", "MatMul", "Reshape", "Slice", "Squeeze",
    "Transpose", "Unsqueeze",
}  # fmt: skip


def lineage(tensors: Tensors, value: ir.Value) -> list[ir.Value]:
    """The value, then each that it was moved from. The last one is computed, or an input."""
    found = [value]
    while (node := found[-1].producer()) and move_of(tensors, node):
        found.append(operand(node, 0))
    return found


def trace(tensors: Tensors, case: Case, place: Place, source: ir.Value) -> Dims | None:
    """The index in `source` that an element was moved from; None if it came from elsewhere."""
    evaluator, (value, index) = Evaluator(tensors, case), place
    while value is not source:
        node = value.producer()
        if node is None or (move := move_of(tensors, node)) is None:
            return None
        value, index = move(evaluator, node, value, index)
    return index


def comes_from(
    tensors: Tensors, value: ir.Value, source: ir.Value, test: Callable[[Case, Dims, Dims], bool]
) -> bool:
    """Every element is one of `source`'s, and `test(case, index, index in source)` holds."""

    def check(case: Case, index: Dims) -> bool:
        found = trace(tensors, case, (value, index), source)
        return found is not None and test(case, index, found)

    return holds_at_every_index(tensors.facts, tensors.shape(value), check)


def only_rounds(tensors: Tensors, node: ir.Node) -> bool:
    """The node passes its input on, at most in another of the kernels' floating-point types."""
    return operator(node) in ("Cast", "Identity") and all(
        tensors.known(value)[0] in KERNEL_FLOATS for value in (operand(node, 0), node.outputs[0])
    )


def rounded_from(tensors: Tensors, value: ir.Value) -> ir.Value:
    while (node := value.producer()) and only_rounds(tensors, node):
        value = operand(node, 0)
    return value


def original(tensors: Tensors, value: ir.Value) -> ir.Value:
    """The earliest value in the lineage that equals this one."""
    shape = tensors.known(value)[1]
    for source in reversed(lineage(tensors, value)[1:]):
        other = tensors.known(source)[1]
        if (
            shape is not None
            and other is not None
            and tensors.facts.equal(shape, other)
            and comes_from(tensors, value, source, Case.equal)
        ):
            return source
    return value


def same_computation(tensors: Tensors, left: ir.Value | None, right: ir.Value | None) -> bool:
    """Exporters repeat nodes and constants. This sees through a few levels of that."""

    def same(a: ir.Value | None, b: ir.Value | None, depth: int) -> bool:
        if a is b or a is None or b is None:
            return a is b
        first, second = tensors.array(a), tensors.array(b)
        if first is not None and second is not None:
            return first.dtype == second.dtype and np.array_equal(first, second)
        one, other = a.producer(), b.producer()
        return (
            depth > 0
            and one is not None
            and other is not None
            and operator(one) == operator(other) in _DETERMINISTIC
            and one.attributes.keys() == other.attributes.keys()
            and all(one.attributes[n].value == other.attributes[n].value for n in one.attributes)
            and len(one.inputs) == len(other.inputs)
            and all(same(x, y, depth - 1) for x, y in zip(one.inputs, other.inputs, strict=True))
        )

    return same(left, right, depth=8)
