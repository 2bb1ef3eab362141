"""com.microsoft.MoE."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir
from tvm.ir import Expr

from gqa_compiler import ops
from gqa_compiler.attention.spec import FLOAT_TYPES
from gqa_compiler.errors import GqaError
from gqa_compiler.frontend.context import Context, Value
from gqa_compiler.frontend.registry import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    converts,
    interface_faults,
    wired,
)
from gqa_compiler.ops import Formula
from gqa_compiler.shapes import dtype_of, product, shape_of
from gqa_compiler.weights import Array

_DEFAULTS: dict[str, Any] = {
    "k": 1, "activation_type": "relu", "activation_alpha": 1.0, "activation_beta": 0.0,
    "normalize_routing_weights": 0, "swiglu_fusion": 0, "swiglu_limit": float("inf"),
    "swiglu_limit_after_activation": 0, "use_sparse_mixer": 0,
}  # fmt: skip
_CHOICES = {
    "activation_type": ("relu", "gelu", "silu", "identity", "swiglu"),
    "swiglu_fusion": (0, 1, 2),
    "swiglu_limit_after_activation": (0,),
    "use_sparse_mixer": (0,),
}
_FC1, _FC2, _FC3 = 2, 4, 6  # each is followed by its bias


def _check(node: ir.Node) -> list[str]:
    faults = interface_faults(node, attribute_types(_DEFAULTS), 8, [0, 1, _FC1, _FC2], [0])
    given = attribute_values(node, _DEFAULTS)
    faults += [
        f"{n}={given[n]!r} is not one of {ok}" for n, ok in _CHOICES.items() if given[n] not in ok
    ]
    if given["activation_type"] == "swiglu" and bool(given["swiglu_fusion"]) == bool(
        wired(node.inputs, _FC3)
    ):
        faults.append("swiglu needs either swiglu_fusion or fc3_experts_weights")
    return faults


def _biased(index: int) -> Formula:
    return ("add", ("product", index), ("operand", index))


def _activation(given: dict[str, Any], gated: bool) -> Formula:
    x, name = _biased(0), given["activation_type"]
    if name == "swiglu":
        limit = given["swiglu_limit"]
        gate: Formula = ("minimum", x, ("constant", limit))
        linear = ("maximum", ("minimum", _biased(1), ("constant", limit)), ("constant", -limit))
        swish = (
            "multiply",
            gate,
            ("sigmoid", ("multiply", gate, ("constant", given["activation_alpha"]))),
        )
        return ("multiply", swish, ("add", linear, ("constant", given["activation_beta"])))
    # ONNX Runtime's "gelu" is the tanh form here.
    plain: dict[str, Formula] = {
        "relu": ("relu", x),
        "gelu": ("gelu_tanh", x),
        "silu": ("multiply", x, ("sigmoid", x)),
        "identity": x,
    }
    return ("multiply", plain[name], _biased(1)) if gated else plain[name]


def _layer(context: Context, node: ir.Node, index: int) -> tuple[Array, Array]:
    """Weights as (experts, width, depth), and biases."""
    weights, bias = context.constant(node, index), context.constant(node, index + 1)
    if weights is None or weights.ndim != 3:
        raise GqaError(f"input {index} must have rank 3")
    return weights, np.zeros(weights.shape[:2], weights.dtype) if bias is None else bias


def _linear(
    context: Context, layers: list[tuple[Array, Array]], shape: tuple[int, int, int], dtype: str
) -> list[Expr]:
    for weights, bias in layers:
        if (weights.shape, bias.shape) != (shape, shape[:2]) or {
            weights.dtype.name,
            bias.dtype.name,
        } != {dtype}:
            raise GqaError(
                f"its weights of {weights.dtype.name} {weights.shape} are not {dtype} {shape}"
            )
    arrays = [weights.transpose(0, 2, 1) for weights, _ in layers] + [bias for _, bias in layers]
    return [context.call(context.weights.add(array), [], array.shape, dtype) for array in arrays]


@converts("MoE", domain=MICROSOFT, check=_check)
def _experts(context: Context, node: ir.Node) -> Value:
    given, x = attribute_values(node, _DEFAULTS), context.tensor(node, 0)
    first, second, dtype = _layer(context, node, _FC1), _layer(context, node, _FC2), dtype_of(x)
    count, width, inner = second[0].shape
    if dtype not in FLOAT_TYPES or dtype_of(context.tensor(node, 1)) != dtype:
        raise GqaError(f"input and router_probs must both be {' or '.join(FLOAT_TYPES)}")
    if not 1 <= given["k"] <= count:
        raise GqaError(f"k={given['k']} is outside 1 to {count}, the number of experts")
    layers = [first, _layer(context, node, _FC3)] if wired(node.inputs, _FC3) else [first]
    if given["activation_type"] == "swiglu" and given["swiglu_fusion"]:
        interleaved = given["swiglu_fusion"] == 1
        halves = (
            [np.s_[:, 0::2], np.s_[:, 1::2]]
            if interleaved
            else [np.s_[:, :inner], np.s_[:, inner:]]
        )
        layers = [(first[0][half], first[1][half]) for half in halves]
    bias_row = ((dtype, False),)
    up = ops.Linear(
        width,
        inner,
        dtype,
        dtype,
        len(layers),
        _activation(given, len(layers) > 1),
        bias_row * len(layers),
    )
    down = ops.Linear(inner, width, dtype, "float32", 1, _biased(0), bias_row)
    shape = [*shape_of(x)[:-1], width]
    rows = product(shape[:-1])
    arguments = [
        context.conform(x, shape, "the input"),
        context.conform(context.tensor(node, 1), [rows, count], "router_probs"),
        *_linear(context, layers, (count, inner, width), dtype),
        *_linear(context, [second], (count, width, inner), dtype),
        rows,
    ]
    op = ops.Experts(count, given["k"], given["normalize_routing_weights"] == 1, up, down)
    return context.call(op, arguments, shape, dtype)
