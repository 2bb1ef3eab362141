"""What the converters of operators with a state share."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from tvm import relax, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context
from gqa_compiler.frontend.conversion.nodes import wired
from gqa_compiler.frontend.converters.standard import widened
from gqa_compiler.ir.extents import Extent, dtype_of, shape_of
from gqa_compiler.ir.ops.stateful import Stateful
from gqa_compiler.support.dtypes import FLOAT_TYPES
from gqa_compiler.support.errors import GqaError


def float32(context: Context, tensor: Expr, shape: Sequence[Extent], label: str) -> Expr:
    if dtype_of(tensor) not in FLOAT_TYPES:
        raise GqaError(f"{label} is {dtype_of(tensor)}, which is not supported")
    return widened(context, context.conform(tensor, shape, label))


def static_size(size: Extent, what: str) -> int:
    if not isinstance(size, int):
        raise GqaError(f"{what} must be a constant")
    return size


def emit_with_state(
    context: Context,
    node: ir.Node,
    op: Stateful,
    past_index: int,
    batch: Extent,
    inputs: dict[str, Expr],
) -> list[Expr]:
    """The output and the present state. A past that is left out is zeros."""
    shape, dtype = [batch, *(op.state.shape or ())[1:]], op.state.dtype
    if dtype not in FLOAT_TYPES:
        raise GqaError(f"a state of {dtype} is not supported")
    if (past := inputs.pop("past_state")) is None:
        past = context.compute(shape, lambda *_: tirx.const(0, dtype))
    result = context.emit(op(**inputs, past_state=context.conform(past, shape, "the past state")))
    source, present = wired(node.inputs, past_index), wired(node.outputs, 1)
    if source and present and present.is_graph_output() and can_overwrite(source):
        context.interface.caches[present.name or ""] = source.name or ""
        context.interface.states.append(present.name or "")
    return [context.emit(relax.TupleGetItem(result, i)) for i in range(2)]


def can_overwrite(past: ir.Value) -> bool:
    """A present can overwrite its past if that is an input which nothing else reads."""
    readers = [use for use in past.uses() if use.node.op_type != "Shape"]
    is_input = past.is_graph_input() and not past.is_initializer() and not past.is_graph_output()
    return is_input and len(readers) == 1


def ragged_batch(context: Context, cumulative_lengths: Expr) -> Extent:
    match shape_of(cumulative_lengths):
        case [bounds] if dtype_of(cumulative_lengths) == "int32":
            context.require_at_most(2, bounds, "it needs {} cumulative lengths or more, not {}")
            return context.extents([context.sizes(bounds)[0] - 1])[0]
    raise GqaError("the cumulative lengths must be a vector of int32")
