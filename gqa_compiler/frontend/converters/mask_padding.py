"""Guards graphs that only count their attention mask, for which left padding gives wrong text."""

from __future__ import annotations

import onnx_ir as ir
from tvm.ir import Expr

from gqa_compiler.attention.spec import INPUTS
from gqa_compiler.frontend.conversion.context import Context
from gqa_compiler.ir.extents import Extent, dtype_of, shape_of
from gqa_compiler.ir.ops.input_checks import CheckPadding

_KEEPS_THE_COUNT = {"Cast", "Sub", "Add", "Reshape", "Squeeze", "Unsqueeze", "Identity"}


def checked_lengths(context: Context, node: ir.Node, batch: Extent, sequence: Extent) -> Expr:
    """The node's seqlens_k. If it counts a mask, the mask is checked once for all layers."""
    source = node.inputs[INPUTS.index("seqlens_k")]
    assert source is not None
    lengths, mask = context.tensor_of(source), _counted_mask(source, ["ReduceSum"])
    if mask is None or mask not in context.values:
        return lengths
    if source not in context.checked_lengths:
        counted = context.tensor_of(mask)
        columns = shape_of(counted)[1]
        counted = context.conform(counted, [batch, columns], "the attention mask")
        check = CheckPadding(dtype_of(counted))(mask=counted, lengths=lengths, sequence=sequence)
        context.checked_lengths[source] = context.emit(check)
    return context.checked_lengths[source]


def longest_entry_bound(context: Context, node: ir.Node, total: ir.Value) -> Extent | None:
    """A graph-capture export's total is the mask's largest sum, which its width bounds.

    The presents may then have spare rows, so only attention may read them.
    """
    readers = (use for present in node.outputs[1:] for use in present.uses())
    if any(user.op_type != node.op_type or "past" not in INPUTS[i] for user, i in readers):
        return None
    mask = _counted_mask(total, ["ReduceMax", "ReduceSum"])
    return (
        shape_of(context.tensor_of(mask))[1]
        if mask is not None and mask in context.values
        else None
    )


def _counted_mask(result: ir.Value, reductions: list[str]) -> ir.Value | None:
    """The graph input from which these reductions, last one first, lead to the result."""
    value: ir.Value | None = result
    found = []
    while value is not None and (producer := value.producer()) is not None and producer.inputs:
        if producer.op_type not in _KEEPS_THE_COUNT:
            found.append(producer.op_type)
        value = producer.inputs[0]
    if (
        value is None
        or found != reductions
        or not value.is_graph_input()
        or len(value.shape or []) != 2
    ):
        return None
    return value if _is_only_counted(value) else None


def _is_only_counted(mask: ir.Value) -> bool:
    return all(
        _is_only_counted(user.outputs[0])
        if user.op_type == "Cast"
        else user.op_type in ("Shape", "ReduceSum")
        for user in mask.consumers()
    )
