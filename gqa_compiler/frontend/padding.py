"""Guards graphs that only count their attention mask, for which left padding gives wrong text."""

from __future__ import annotations

import onnx_ir as ir
from tvm.ir import Expr

from gqa_compiler import ops
from gqa_compiler.attention.spec import INPUTS
from gqa_compiler.frontend.context import Context
from gqa_compiler.shapes import Size, dtype_of, shape_of

_KEEPS_THE_COUNT = {"Cast", "Sub", "Add", "Reshape", "Squeeze", "Unsqueeze", "Identity"}


def checked_lengths(context: Context, node: ir.Node, batch: Size, sequence: Size) -> Expr:
    """The node's seqlens_k. If it counts a mask, the mask is checked once for all layers."""
    source = node.inputs[INPUTS.index("seqlens_k")]
    assert source is not None
    lengths, mask = context.tensor_of(source), _counted_mask(source)
    if mask is None or mask not in context.values:
        return lengths
    if source not in context.checked_lengths:
        counted = context.tensor_of(mask)
        columns = shape_of(counted)[1]
        counted = context.conform(counted, [batch, columns], "the attention mask")
        arguments = [counted, lengths, batch, columns, sequence]
        check = ops.CheckPadding(dtype_of(counted))
        context.checked_lengths[source] = context.call(check, arguments, [batch], "int32")
    return context.checked_lengths[source]


def _counted_mask(lengths: ir.Value) -> ir.Value | None:
    value: ir.Value | None = lengths
    sums = 0
    while value is not None and (producer := value.producer()) is not None:
        sums += producer.op_type == "ReduceSum"
        if producer.op_type not in {*_KEEPS_THE_COUNT, "ReduceSum"}:
            return None
        value = producer.inputs[0]
    if value is None or sums != 1 or not value.is_graph_input() or len(value.shape or []) != 2:
        return None
    return value if _is_only_counted(value) else None


def _is_only_counted(mask: ir.Value) -> bool:
    return all(
        _is_only_counted(user.outputs[0])
        if user.op_type == "Cast"
        else user.op_type in ("Shape", "ReduceSum")
        for user in mask.consumers()
    )
