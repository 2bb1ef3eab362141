"""MoE and QMoE, for the graph reference."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gqa_compiler.reference.cache_format import Array, unpack_bits
from gqa_compiler.reference.cutlass_layout import prepacked_codes
from gqa_compiler.reference.dense_ops import fast_gelu, rounded, sigmoid, wide, wide_sum
from gqa_compiler.reference.oracle import softmax_with_sink


def _sparse_mixer(logits: Array) -> Array:
    """Takes the best expert twice, each time with a softmax over those within 2% of it."""
    shares, left = np.zeros_like(logits), logits.copy()
    for _ in range(2):
        best = np.argsort(left, kind="stable")[:, -1:]
        top = np.take_along_axis(left, best, 1)
        near = top - left <= 0.02 * np.maximum(np.abs(logits), top)
        np.put_along_axis(shares, best, 1 / (np.exp(left - top) * near).sum(1, keepdims=True), 1)
        np.put_along_axis(left, best, -np.inf, 1)
    return shares


def _activated(
    gate: Array,
    linear: Array | None,
    *,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Array:
    match activation_type:
        case "swiglu" if linear is not None:
            early, late = (math.inf, swiglu_limit)[:: 1 if swiglu_limit_after_activation else -1]
            gate = np.minimum(gate, early)
            gate = np.minimum(gate * sigmoid(activation_alpha * gate), late)
            linear = np.clip(linear, -swiglu_limit, swiglu_limit) + activation_beta
        case "gelu" | "geglu":
            gate = fast_gelu(gate)
        case "relu" | "relu2":
            gate = np.maximum(gate, 0) ** (2 if activation_type == "relu2" else 1)
        case "silu":
            gate = gate * sigmoid(gate)
    return gate if linear is None else gate * linear


def mixture_of_experts(
    x: Array,
    router_logits: Array,
    *tensors: Array | None,
    router_weights: Array | None = None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    use_sparse_mixer: int = 0,
    rounded_block: int = 0,
    close_call: float = 0.0,
    **activation: Any,
) -> Array:
    """`tensors` are the weights and the bias of fc1, fc2 and fc3.

    The first expert that is left out wins if it trails by under `close_call` of the largest logit.
    """
    padded = [*tensors, *[None] * 6]

    def product(layer: int, expert: int, rows: Array) -> Any:
        weights, bias = padded[2 * layer : 2 * layer + 2]
        if weights is None:
            return None
        return wide_sum(
            rounded(rows, rounded_block) @ wide(weights[expert]).T,
            None if bias is None else bias[expert],
        )

    tokens = wide(x).reshape(-1, x.shape[-1])
    logits = wide(router_logits).reshape(len(tokens), -1)
    shares = softmax_with_sink(logits) if router_weights is None else wide(router_weights).copy()
    if close_call and k < logits.shape[1]:
        logits = logits.copy()
        rival = np.arange(len(logits)), np.argsort(logits, kind="stable")[:, -k - 1]
        logits[rival] += close_call * np.abs(logits).max(axis=1, where=logits > -1e4, initial=0)
    np.put_along_axis(shares, np.argsort(logits, kind="stable")[:, :-k], 0, axis=1)
    if use_sparse_mixer:
        shares = _sparse_mixer(logits)
    elif normalize_routing_weights == 1:
        total = shares.sum(axis=1, keepdims=True)
        shares = np.divide(shares, total, np.zeros_like(shares), where=total != 0)
    output = np.zeros_like(tokens)
    for expert in map(int, np.flatnonzero(shares.any(axis=0))):
        gate, linear = product(0, expert, tokens), product(2, expert, tokens)
        if linear is None and activation.get("activation_type") in ("swiglu", "geglu"):
            interleaved = gate[:, 0::2], gate[:, 1::2]
            gate, linear = np.split(gate, 2, axis=1) if swiglu_fusion == 2 else interleaved
        hidden = _activated(gate, linear, **activation)
        output += shares[:, expert, None] * product(1, expert, hidden)
    return output.reshape(x.shape).astype(x.dtype)


def quantized_experts(
    x: Array,
    router_logits: Array,
    *tensors: Array | None,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    weights_prepacked: int = 0,
    quant_type: str = "int",
    **settings: Any,
) -> Array:
    if quant_type != "int":
        raise NotImplementedError("QMoE has a reference only for integer weights")
    padded = [*tensors, *[None] * 13]
    layers: list[Any] = []
    for i in range(3):
        packed, scales, bias, zeros = *padded[3 * i : 3 * i + 3], padded[9 + i]
        bits = settings.pop(f"fc{i + 1}_expert_weight_bits", 0) or expert_weight_bits
        if packed is None or scales is None:
            continue
        if weights_prepacked == 1:
            codes = np.stack([prepacked_codes(matrix, scales.shape[1], bits) for matrix in packed])
        else:
            codes = unpack_bits(packed, bits)
        weights = codes.astype(np.float32)
        block = np.arange(weights.shape[2]) // (block_size or weights.shape[2])
        if zeros is None:
            weights -= 2 ** (bits - 1)
        else:
            weights -= np.atleast_3d(unpack_bits(zeros, bits))[:, : weights.shape[1], block]
        layers += [weights * np.atleast_3d(wide(scales))[..., block], bias]
    return mixture_of_experts(x, router_logits, *layers, router_weights=padded[12], **settings)
