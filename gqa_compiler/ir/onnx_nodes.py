"""Small readers of ONNX nodes."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.support.errors import Unproven

GQA = "com.microsoft.GroupQueryAttention"
# These carry a state along each sequence.
CONVOLUTIONS = ("CausalConvWithState", "com.microsoft.CausalConvWithState")
LINEAR_ATTENTIONS = ("LinearAttention", "com.microsoft.LinearAttention")
DELTA_NET = "com.microsoft.GatedDeltaNet"
STATEFUL = {**dict.fromkeys((*CONVOLUTIONS, *LINEAR_ATTENTIONS), 3), DELTA_NET: 6}  # its input
PAGED = "com.microsoft.PagedAttention"


def operator(node: ir.Node) -> str:
    """The type of a standard node; `domain.Type` for any other."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and operator(node) in operators else None


def optional(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def operand(node: ir.Node, position: int) -> ir.Value:
    if (value := optional(node, position)) is None:
        raise Unproven(f"input {position} is missing")
    return value


def is_used(value: ir.Value | None) -> bool:
    return value is not None and (bool(value.uses()) or value.is_graph_output())


def used_once(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def refuse_other_attributes(node: ir.Node, *known: str) -> None:
    if others := sorted(set(node.attributes) - set(known)):
        raise Unproven(f"the attribute {others[0]!r} is not supported")


def constant_in(value: ir.Value) -> ir.TensorProtocol | None:
    try:
        return ir.convenience.get_const_tensor(value)
    except (TypeError, ValueError):  # a Constant node that is sparse or malformed
        return None
