"""Small readers of nodes."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.facts import Unproven
from gqa_compiler.frontend.rewrites.analysis.polynomial import Poly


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


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def used_once(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def refuse_other_attributes(node: ir.Node, *known: str) -> None:
    if others := sorted(set(node.attributes) - set(known)):
        raise Unproven(f"the attribute {others[0]!r} is not supported")


def static(size: Poly, what: str = "a size") -> int:
    if size.constant is None:
        raise Unproven(f"{what} is not a constant")
    return size.constant


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unproven(f"axis {axis} is out of range")
    return axis % rank
