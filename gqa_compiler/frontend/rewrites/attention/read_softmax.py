"""Reads attention that is spelled out as MatMul, Softmax and MatMul."""

from __future__ import annotations

import math

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.elements import scalar
from gqa_compiler.frontend.rewrites.analysis.masks import hiding_bias
from gqa_compiler.frontend.rewrites.analysis.views import only_rounds, original
from gqa_compiler.frontend.rewrites.attention.site import Site, scores_shape, total_bias
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import made_by, operand, operator
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

MAX_STEPS = 16  # nodes between the first MatMul and the Softmax
_SCORE_STEPS = ("Add", "Cast", "Div", "Identity", "Mul", "Tanh", "Where")


def is_attention(tensors: Tensors, softmax: ir.Node) -> bool:
    return (
        softmax not in tensors.malformed
        and _value_product(tensors, softmax.outputs[0]) is not None
        and _steps_to_product(tensors, operand(softmax, 0)) is not None
    )


def read_softmax(rewriter: Rewriter, node: ir.Node) -> Site | None:
    """None for a Softmax that is no attention."""
    tensors = rewriter.tensors
    mix = _value_product(tensors, node.outputs[0])
    if mix is None or not is_attention(tensors, node):
        return None
    shape = tensors.shape(node.outputs[0], 4)
    if node.attributes.get_int("axis", -1 if tensors.opset >= 13 else 1) not in (-1, 3):
        raise Unproven("the Softmax is not over the keys")
    if node.outputs[0].is_graph_output():
        raise Unproven("its scores are an output")

    scores, parts = _without_masks(rewriter, operand(node, 0))
    scores, scale = _without_factors(tensors, scores)
    softcap = 0.0
    if tanh := made_by(scores, "Tanh"):
        scores, inner = _without_factors(tensors, operand(tanh, 0))
        softcap, scale = abs(scale), scale * inner
    if (product := made_by(scores, "MatMul")) is None:
        raise Unproven("the scores are changed by more than a scale, a cap and a mask")
    (query, query_scale), (columns, key_scale) = (
        _without_factors(tensors, operand(product, k), casts=False) for k in range(2)
    )
    tensors.shape(columns, 4)
    key = rewriter.build.op("Transpose", columns, perm=(0, 1, 3, 2))
    value, dtype = operand(mix, 1), tensors.dtype(query)
    if not (
        rewriter.facts.equal(shape, scores_shape(rewriter, query, key))
        and rewriter.facts.equal(tensors.shape(key)[:3], tensors.shape(value, 4)[:3])
        and rewriter.facts.equal(tensors.shape(key)[:1], shape[:1])
    ):
        raise Unproven("query, key, value and mask are broadcast against each other")
    if any(tensors.dtype(part) != dtype for part in parts):
        raise Unproven("the mask's type is not the query's")
    return Site(
        query,
        key,
        value,
        mix.outputs[0],
        bias=total_bias(rewriter, parts),
        scale=scale * query_scale * key_scale,
        softcap=softcap,
        softmax_type=tensors.dtype(node.outputs[0]),
    )


def _value_product(tensors: Tensors, weights: ir.Value) -> ir.Node | None:
    """The MatMul with the values, past casts and PyTorch's `where(isnan(w), 0, w)`."""
    for user, position in weights.uses():
        if operator(user) == "MatMul" and position == 0:
            return user
        is_guard = (
            operator(user) == "Where"
            and position == 2
            and (test := made_by(user.inputs[0], "IsNaN")) is not None
            and test.inputs[0] is weights
            and scalar(tensors, user.inputs[1]) == 0
        )
        if (is_guard or only_rounds(tensors, user)) and (
            found := _value_product(tensors, user.outputs[0])
        ):
            return found
    return None


def _steps_to_product(tensors: Tensors, value: ir.Value) -> int | None:
    """How many elementwise nodes lie between the value and the nearest MatMul of heads."""
    level = {value}
    for steps in range(MAX_STEPS):
        if any(made_by(v, "MatMul") and len(tensors.known(v)[1] or ()) == 4 for v in level):
            return steps
        nodes = [node for v in level if (node := made_by(v, *_SCORE_STEPS))]
        level = {v for node in nodes for v in node.inputs if v is not None}
    return None


def _without_masks(rewriter: Rewriter, scores: ir.Value) -> tuple[ir.Value, list[ir.Value]]:
    tensors, build = rewriter.tensors, rewriter.build

    def distance(value: ir.Value) -> float:
        steps = _steps_to_product(tensors, value)
        return math.inf if steps is None else steps

    parts = []
    while node := scores.producer():
        if only_rounds(tensors, node):
            scores = operand(node, 0)
        elif operator(node) == "Add":
            scores, mask = sorted((operand(node, 0), operand(node, 1)), key=distance)
            parts.append(mask)
        elif operator(node) == "Where":
            scores, fill = sorted((operand(node, 1), operand(node, 2)), key=distance)
            dtype, hidden = tensors.dtype(scores), scalar(tensors, fill)
            if hidden is None or not hidden <= hiding_bias(dtype):
                raise Unproven("scores are replaced by a value that may not hide them")
            visible = operand(node, 0)
            if fill is node.inputs[1]:
                visible = build.op("Not", visible)
            parts.append(build.bias(visible, hidden, dtype))
        else:
            break
    return scores, parts


def _without_factors(
    tensors: Tensors, value: ir.Value, *, casts: bool = True
) -> tuple[ir.Value, float]:
    factor = 1.0
    while node := original(tensors, value).producer():
        numbers = [scalar(tensors, entry) for entry in node.inputs]
        if casts and only_rounds(tensors, node):
            value = operand(node, 0)
        elif operator(node) in ("Mul", "Div") and numbers[1]:
            value = operand(node, 0)
            factor *= numbers[1] if operator(node) == "Mul" else 1 / numbers[1]
        elif operator(node) == "Mul" and numbers[0]:
            value, factor = operand(node, 1), factor * numbers[0]
        else:
            break
    return value, factor
