"""Finds the length at which a graph changes its rotary tables, as Phi-3's long RoPE does."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from gqa_compiler.ir.onnx_nodes import constant_in

# For `x op limit`: the last x before the result flips, less the limit.
_LAST_BEFORE = {"Greater": 0, "LessOrEqual": 0, "GreaterOrEqual": -1, "Less": -1}
_SINES = {  # which input holds the table
    ("", "RotaryEmbedding"): 2,
    ("com.microsoft", "RotaryEmbedding"): 3,
    ("com.microsoft", "GroupQueryAttention"): 8,
}


def rotary_switch(graph: ir.Graph) -> int | None:
    """The most tokens that a sequence with the first tables has. Beyond it, cached keys are stale.

    Exports compare either the length, for an If, or the highest position, to offset the others.
    """
    for node in graph:
        if node.op_type not in _LAST_BEFORE or len(node.inputs) != 2:
            continue
        for side, (tested, other) in enumerate([node.inputs, node.inputs[::-1]]):
            if tested is None or other is None or (limit := _integer(other)) is None:
                continue
            last = limit + (-1 - _LAST_BEFORE[node.op_type] if side else _LAST_BEFORE[node.op_type])
            if _is_highest_input(tested):
                last += 1
            elif all(use.node.op_type != "If" for use in node.outputs[0].uses()):
                continue
            if last > 1:  # A lower one tells a prompt from a step.
                return last
    return None


def rotary_limit(graph: ir.Graph) -> int | None:
    """The row at which a rotary table starts over, if the graph never skips to it.

    For providers without If, an export joins the long table to the short one. Unless the graph
    offsets its positions, only that provider's own kernels know when to read the second half.
    """
    if rotary_switch(graph) is not None:
        return None
    tables = {
        table
        for node in graph
        if (at := _SINES.get((node.domain, node.op_type)))
        for table in node.inputs[at : at + 1]
        if table is not None
    }
    rows = []
    for tensor in filter(None, map(constant_in, tables)):
        if len(tensor.shape) == 2 and tensor.dtype.is_floating_point():
            turned = (tensor.numpy() != 0).any(axis=1)  # only position 0 turns no channel
            rows += (np.flatnonzero(turned[:-1] & ~turned[1:]) + 1).tolist()
    return min(rows, default=None)


def _integer(value: ir.Value) -> int | None:
    tensor = constant_in(value)
    is_one = tensor is not None and tensor.size == 1 and tensor.dtype.is_integer()
    return int(tensor.numpy().item()) if tensor is not None and is_one else None


def _is_highest_input(value: ir.Value) -> bool:
    node = value.producer()
    if node is None or node.op_type != "ReduceMax" or not node.inputs:
        return False
    source = node.inputs[0]
    if source is not None and (cast := source.producer()) and cast.op_type == "Cast":
        source = next(iter(cast.inputs), None)
    return source is not None and source.is_graph_input()
