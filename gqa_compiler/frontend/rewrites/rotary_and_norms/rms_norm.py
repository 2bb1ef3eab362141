"""Reads an RMS norm over the last axis, as one node or spelled out."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.elements import scalar
from gqa_compiler.frontend.rewrites.analysis.views import rounded_from
from gqa_compiler.ir.onnx_nodes import made_by, operand
from gqa_compiler.ir.sizes.rules import listed_axes
from gqa_compiler.ir.sizes.tensors import Tensors


@dataclass(frozen=True)
class Norm:
    input: ir.Value
    output: ir.Value
    weight: ir.Value
    epsilon: float


def read_norm(tensors: Tensors, output: ir.Value) -> Norm | None:
    """Casts between floating-point types around the norm count as part of it."""
    result = rounded_from(tensors, output)
    if node := made_by(result, "RMSNormalization", "SimplifiedLayerNormalization"):
        last_axis = (-1, len(tensors.shape(result)) - 1)
        if result is not node.outputs[0] or node.attributes.get_int("axis", -1) not in last_axis:
            return None
        source, weight = (rounded_from(tensors, operand(node, k)) for k in range(2))
        return Norm(source, output, weight, node.attributes.get_float("epsilon", 1e-5))
    for normalised, weight in _both_orders(result, "Mul"):
        for source, root in _quotients(tensors, rounded_from(tensors, normalised)):
            if (epsilon := _epsilon_under_root(tensors, root, source)) is not None:
                return Norm(rounded_from(tensors, source), output, weight, epsilon)
    return None


def _both_orders(value: ir.Value | None, operator: str) -> list[tuple[ir.Value, ir.Value]]:
    node = made_by(value, operator)
    return [(operand(node, k), operand(node, 1 - k)) for k in range(2)] if node else []


def _quotients(tensors: Tensors, value: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
    """Each way to read the value as a dividend and a divisor."""
    found = _both_orders(value, "Div")[:1]
    for dividend, inverse in _both_orders(value, "Mul"):
        if node := made_by(inverse, "Reciprocal"):
            found.append((dividend, operand(node, 0)))
        elif (node := made_by(inverse, "Div")) and scalar(tensors, node.inputs[0]) == 1:
            found.append((dividend, operand(node, 1)))
    return found


def _epsilon_under_root(tensors: Tensors, root: ir.Value, source: ir.Value) -> float | None:
    """If the root is `sqrt(mean(source ** 2) + epsilon)`."""
    sqrt = made_by(root, "Sqrt")
    for mean, epsilon in _both_orders(sqrt.inputs[0] if sqrt else None, "Add"):
        if (node := made_by(mean, "ReduceMean")) and node.attributes.get_int("keepdims") != 0:
            axes, last_axis = (
                listed_axes(tensors, node, 1),
                ([-1], [len(tensors.shape(source)) - 1]),
            )
            if axes in last_axis and _is_square(tensors, operand(node, 0), source):
                return scalar(tensors, epsilon)
    return None


def _is_square(tensors: Tensors, value: ir.Value, source: ir.Value) -> bool:
    def is_source(other: ir.Value) -> bool:
        return rounded_from(tensors, other) is rounded_from(tensors, source)

    if node := made_by(value, "Pow"):
        return is_source(operand(node, 0)) and scalar(tensors, node.inputs[1]) == 2
    return any(is_source(a) and is_source(b) for a, b in _both_orders(value, "Mul"))
