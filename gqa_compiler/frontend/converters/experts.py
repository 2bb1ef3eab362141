"""com.microsoft's MoE, and QMoE with integer weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    choice_faults,
    interface_faults,
    wired,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.block_quantized import BITS, INT8_INPUT, stored_blocks
from gqa_compiler.frontend.converters.expert_routing import sparse_mixer_shares
from gqa_compiler.frontend.loader.cuda_layout import in_plain_order, is_prepacked
from gqa_compiler.ir.block_layout import unpack_codes
from gqa_compiler.ir.extents import dtype_of, product, shape_of
from gqa_compiler.ir.ops.experts import Experts
from gqa_compiler.ir.ops.linear import Epilogue, Linear, QuantizedLinear
from gqa_compiler.ir.weights import Array
from gqa_compiler.support.dtypes import FLOAT_TYPES
from gqa_compiler.support.errors import GqaError

_DEFAULTS: dict[str, Any] = {
    "k": 1, "activation_type": "relu", "activation_alpha": 1.0, "activation_beta": 0.0,
    "normalize_routing_weights": 0, "swiglu_fusion": 0, "swiglu_limit": float("inf"),
    "swiglu_limit_after_activation": 0, "use_sparse_mixer": 0,
}  # fmt: skip
_CHOICES = {
    "activation_type": ("relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"),
    "swiglu_fusion": (0, 1, 2),
    "swiglu_limit_after_activation": (0, 1),
    "use_sparse_mixer": (0, 1),
}
_QUANTIZED_DEFAULTS: dict[str, Any] = _DEFAULTS | {
    "accuracy_level": 0, "block_size": 0, "expert_weight_bits": 4, "quant_type": "int",
    "weights_prepacked": -1, "fc1_expert_weight_bits": 0, "fc2_expert_weight_bits": 0,
    "fc3_expert_weight_bits": 0,
}  # fmt: skip
_QUANTIZED_CHOICES = _CHOICES | {"quant_type": ("int",), "weights_prepacked": (-1, 0, 1)}
_ROUTER_WEIGHTS = 14
_GATED = ("swiglu", "geglu")


class _Inputs(NamedTuple):
    """Where a node has the parts of fc1, fc2 or fc3."""

    weights: int
    bias: int
    scales: int | None = None
    zeros: int | None = None


_PLAIN = [_Inputs(2 + 2 * i, 3 + 2 * i) for i in range(3)]
_QUANTIZED = [_Inputs(2 + 3 * i, 4 + 3 * i, 3 + 3 * i, 11 + i) for i in range(3)]


@dataclass(frozen=True)
class _Layer:
    """Each array is indexed by expert, then by column."""

    weights: Array
    bias: Array
    bits: int = 0
    per_block: tuple[Array, Array | None] | None = None  # scales, and any zero points

    def columns(self, picked: slice) -> _Layer:
        def part(array: Any) -> Any:
            return None if array is None else array[:, picked]

        per_block = self.per_block and (part(self.per_block[0]), part(self.per_block[1]))
        return _Layer(part(self.weights), part(self.bias), self.bits, per_block)


def _faults(
    node: ir.Node, given: dict[str, Any], choices: dict[str, Any], inputs: list[_Inputs]
) -> list[str]:
    faults = choice_faults(given, choices)
    separate = wired(node.inputs, inputs[2].weights)
    name, fused = given["activation_type"], given["swiglu_fusion"]
    if name in _GATED and fused and separate:
        faults.append(f"{name} takes either swiglu_fusion or fc3_experts_weights, not both")
    if name == "geglu" and not fused and not separate:
        faults.append("geglu needs either swiglu_fusion or fc3_experts_weights")
    if given["use_sparse_mixer"] and (given["k"] != 2 or wired(node.inputs, _ROUTER_WEIGHTS)):
        faults.append("use_sparse_mixer needs k=2 and no router_weights")
    return faults


def _check(node: ir.Node) -> list[str]:
    faults = interface_faults(node, attribute_types(_DEFAULTS), 8, [0, 1, 2, 4], [0])
    return faults or _faults(node, attribute_values(node, _DEFAULTS), _CHOICES, _PLAIN)


def _check_quantized(node: ir.Node) -> list[str]:
    types = attribute_types(_QUANTIZED_DEFAULTS)
    if faults := interface_faults(node, types, 21, [0, 1, 2, 3, 5, 6], [0]):
        return faults
    given = attribute_values(node, _QUANTIZED_DEFAULTS)
    faults = _faults(node, given, _QUANTIZED_CHOICES, _QUANTIZED)
    if unknown := {_bits(given, i) for i in range(3)} - set(BITS):
        faults.append(f"weights of {min(unknown)} bits are not supported")
    if (block := given["block_size"]) and (block < 16 or block & (block - 1)):
        faults.append(f"block_size={block} is not a power of two from 16 up")
    if any(node.inputs[_ROUTER_WEIGHTS + 1 :]):
        faults.append("global scales and activation scales are not supported")
    return faults


def _bits(given: dict[str, Any], layer: int) -> int:
    return given[f"fc{layer + 1}_expert_weight_bits"] or given["expert_weight_bits"]


def _biased(index: int) -> Epilogue:
    return ("add", ("product", index), ("operand", index))


def _activation(given: dict[str, Any], gated: bool) -> Epilogue:
    x, name = _biased(0), given["activation_type"]
    if name == "swiglu":
        limit, late = given["swiglu_limit"], given["swiglu_limit_after_activation"]
        gate: Epilogue = x if late else ("minimum", x, ("constant", limit))
        linear = ("maximum", ("minimum", _biased(1), ("constant", limit)), ("constant", -limit))
        swish: Epilogue = (
            "multiply",
            gate,
            ("sigmoid", ("multiply", gate, ("constant", given["activation_alpha"]))),
        )
        swish = ("minimum", swish, ("constant", limit)) if late else swish
        return ("multiply", swish, ("add", linear, ("constant", given["activation_beta"])))
    # ONNX Runtime's "gelu" is the tanh form here.
    plain: dict[str, Epilogue] = {
        "relu": ("relu", x),
        "relu2": ("multiply", ("relu", x), ("relu", x)),
        "gelu": ("gelu_tanh", x),
        "geglu": ("gelu_tanh", x),
        "silu": ("multiply", x, ("sigmoid", x)),
        "identity": x,
    }
    return ("multiply", plain[name], _biased(1)) if gated else plain[name]


def _layer(context: Context, node: ir.Node, inputs: _Inputs, dtype: str, bits: int) -> _Layer:
    weights, bias, scales, zeros = (
        None if i is None else context.constant(node, i) for i in inputs
    )
    if weights is None or weights.ndim != 3:
        raise GqaError(f"input {inputs.weights} must have rank 3")
    if scales is not None and scales.ndim > 1 and is_prepacked(node):
        weights = np.stack([in_plain_order(matrix, scales.shape[1], bits) for matrix in weights])
    columns = weights.shape[:2]
    if bits and (scales is None or scales.shape[:2] != columns or scales.ndim > 3):
        raise GqaError(f"input {inputs.weights} does not have a row for each column of its scales")
    bias = np.zeros(columns, dtype) if bias is None else bias
    if (bias.shape, bias.dtype.name) != (columns, dtype):
        raise GqaError(f"its bias of {bias.dtype.name} {bias.shape} is not {dtype} {columns}")
    if scales is None:
        return _Layer(weights, bias)
    if zeros is not None and zeros.ndim == 2:  # one for each column, packed across them
        zeros = unpack_codes(zeros, bits)[:, : columns[1], None].astype(np.float32)
    if not np.can_cast(scales.dtype, dtype):
        raise GqaError(f"its scales are {scales.dtype.name}, which {dtype} cannot hold")
    return _Layer(weights, bias, bits, (scales.astype(dtype), zeros))


def _product(
    context: Context,
    given: dict[str, Any],
    layers: list[_Layer],
    shape: tuple[int, int, int],
    plain: Linear,
) -> tuple[Linear | QuantizedLinear, list[Expr]]:
    """`shape` is that of the unpacked weights: experts, width and depth."""
    depth, dtype = plain.depth, plain.dtype

    for layer in layers:
        found = layer.weights.dtype.name, layer.weights.shape
        stored = ("uint8", (*shape[:2], depth * layer.bits / 8)) if layer.bits else (dtype, shape)
        if found != stored:
            raise GqaError("its weights of {} {} do not suit a product of {}".format(*found, shape))
    biases = [context.weight(layer.bias) for layer in layers]
    if not layers[0].bits:
        return plain, [
            *(context.weight(layer.weights.transpose(0, 2, 1)) for layer in layers),
            *biases,
        ]
    block = given["block_size"] or max(1 << (depth - 1).bit_length(), 16)
    with_zeros = any(x.per_block and x.per_block[1] is not None for x in layers)
    weights, forms = zip(
        *(
            stored_blocks(
                context, x.weights, *x.per_block, x.bits, block, depth, keep_zeros=with_zeros
            )
            for x in layers
            if x.per_block
        ),
        strict=True,
    )
    if len(set(forms)) > 1:
        raise GqaError("fc1 and fc3 must have the same number of bits")
    int8_input = given["accuracy_level"] == INT8_INPUT
    op = QuantizedLinear(**vars(plain), form=forms[0], int8_input=int8_input)
    return op, [*weights, *biases]


@converts("MoE", domain=MICROSOFT, check=_check)
def _plain_experts(context: Context, node: ir.Node) -> Value:
    return _experts(context, node, attribute_values(node, _DEFAULTS), _PLAIN, [0] * 3)


@converts("QMoE", domain=MICROSOFT, check=_check_quantized)
def _quantized_experts(context: Context, node: ir.Node) -> Value:
    given = attribute_values(node, _QUANTIZED_DEFAULTS)
    return _experts(context, node, given, _QUANTIZED, [_bits(given, i) for i in range(3)])


def _experts(
    context: Context, node: ir.Node, given: dict[str, Any], inputs: list[_Inputs], bits: list[int]
) -> Value:
    x = context.tensor(node, 0)
    dtype = dtype_of(x)
    if dtype not in FLOAT_TYPES or dtype_of(context.tensor(node, 1)) != dtype:
        raise GqaError(f"input and router_probs must both be {' or '.join(FLOAT_TYPES)}")
    first, second, *third = (
        _layer(context, node, own, dtype, own_bits)
        for own, own_bits in zip(inputs, bits, strict=True)
        if wired(node.inputs, own.weights)
    )
    count, width, inner = second.weights.shape
    inner = inner * 8 // second.bits if second.bits else inner
    if not 1 <= given["k"] <= count:
        raise GqaError(f"k={given['k']} is outside 1 to {count}, the number of experts")
    layers = [first, *third]
    if given["activation_type"] in _GATED and not third:
        interleaved = given["swiglu_fusion"] != 2  # exports from before the attribute have none
        halves = (np.s_[0::2], np.s_[1::2]) if interleaved else (np.s_[:inner], np.s_[inner:])
        layers = [first.columns(half) for half in halves]
    bias_row, epilogue = ((dtype, False),), _activation(given, len(layers) > 1)
    up = Linear(width, inner, dtype, dtype, len(layers), epilogue, bias_row * len(layers))
    down = Linear(inner, width, dtype, "float32", 1, _biased(0), bias_row)
    up_product, up_weights = _product(context, given, layers, (count, inner, width), up)
    down_product, down_weights = _product(context, given, [second], (count, width, inner), down)
    shape = [*shape_of(x)[:-1], width]
    rows = product(shape[:-1])
    router = context.conform(context.tensor(node, 1), [rows, count], "router_probs")
    shares, normalize = (
        context.tensor(node, _ROUTER_WEIGHTS),
        given["normalize_routing_weights"] == 1,
    )
    if given["use_sparse_mixer"]:
        shares, normalize = sparse_mixer_shares(context, router), False
    if shares is not None:
        shares = context.conform(shares, [rows, count], "router_weights")
        router = context.emit(relax.op.concat([router, shares], axis=1))
    op = Experts(count, given["k"], normalize, up_product, down_product, shares is not None)
    return op(context.conform(x, shape, "the input"), router, *up_weights, *down_weights)
