"""The other operators that exporters take from ONNX Runtime, for the graph reference.

They compute in float32 and round once, to the type of their input.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gqa_compiler.reference.cache_format import Array, unpack_bits
from gqa_compiler.reference.oracle import rms_norm, softmax_with_sink


def _wide(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def _sum(x: Array, *others: Array | None) -> Array:
    return sum((_wide(other) for other in others if other is not None), _wide(x))


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def matmul(a: Array, b: Array) -> Array:
    """NumPy has no fast product of 16-bit floats."""
    return a @ b if a.dtype.kind in "iu" else np.asarray(_wide(a) @ _wide(b), a.dtype)


def simplified_layer_normalization(
    x: Array, weight: Array, *, epsilon: float = 1e-5, axis: int = -1, stash_type: int = 1
) -> Array:
    rows = _wide(x).reshape(*x.shape[:axis], -1)
    return rms_norm(rows, weight.reshape(-1), epsilon).reshape(x.shape).astype(weight.dtype)


def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    inverse = (np.mean(total**2, axis=-1, keepdims=True) + epsilon) ** -0.5
    output = total * inverse * _wide(gamma)
    return output.astype(x.dtype), np.zeros_like(inverse), inverse, total.astype(x.dtype)


def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    mean = total.mean(axis=-1, keepdims=True)
    inverse = (total.var(axis=-1, keepdims=True) + epsilon) ** -0.5
    output = _sum((total - mean) * inverse * _wide(gamma), beta)
    return output.astype(x.dtype), mean, inverse, total.astype(x.dtype)


def gelu(x: Array, bias: Array | None = None) -> Array:
    z = _sum(x, bias)
    return (z * (1 + np.vectorize(math.erf, [z.dtype])(z / 2**0.5)) / 2).astype(x.dtype)


def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    z = _sum(x, bias)
    return (z * (1 + np.tanh((2 / math.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2).astype(x.dtype)


def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return (_wide(x) * _sigmoid(alpha * _wide(x))).astype(x.dtype)


def matmul_n_bits(
    a: Array,
    packed: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # a permission to be less exact, which the reference does not use
) -> Array:
    block = np.arange(K) // block_size if g_idx is None else g_idx[:K]
    weights = unpack_bits(packed.reshape(N, -1), bits)[:, :K].astype(np.float32)
    if zero_points is None:
        weights -= 2 ** (bits - 1)
    else:
        zeros = zero_points.reshape(N, -1)
        weights -= _wide(unpack_bits(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, block]
    weights *= _wide(scales).reshape(N, -1).take(block, axis=1)
    return _sum(_wide(a) @ weights.T, bias).astype(a.dtype)


def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    packed = data.dtype == np.uint8

    def codes(x: Array) -> Array:
        return (unpack_bits(x, bits) if packed else x).astype(np.float32)

    table = codes(data)
    size = table.shape[quantize_axis]
    block = np.arange(size) // (block_size or size)
    if zero_points is not None:
        table -= codes(zero_points).take(block, quantize_axis)
    elif packed:
        table -= 2 ** (bits - 1)
    table *= _wide(scales).take(block, quantize_axis)
    return table.take(indices, gather_axis).astype(scales.dtype)


def mixture_of_experts(
    x: Array,
    router_logits: Array,
    up: Array,
    up_bias: Array | None,
    down: Array,
    down_bias: Array | None = None,
    *,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
) -> Array:
    if (activation_type, swiglu_fusion, use_sparse_mixer) != ("swiglu", 1, 0):
        raise NotImplementedError("MoE has a reference only for interleaved SwiGLU experts")
    tokens = _wide(x).reshape(-1, x.shape[-1])
    shares = softmax_with_sink(_wide(router_logits).reshape(len(tokens), -1))
    np.put_along_axis(shares, np.argsort(shares, kind="stable")[:, :-k], 0, axis=1)
    if normalize_routing_weights:
        shares /= shares.sum(axis=1, keepdims=True)
    output = np.zeros_like(tokens)
    for expert in np.flatnonzero(shares.any(axis=0)):
        hidden = _sum(tokens @ _wide(up[expert]).T, None if up_bias is None else up_bias[expert])
        gate = np.minimum(hidden[:, 0::2], swiglu_limit)
        linear = np.clip(hidden[:, 1::2], -swiglu_limit, swiglu_limit)
        hidden = gate * _sigmoid(activation_alpha * gate) * (linear + activation_beta)
        result = _sum(
            hidden @ _wide(down[expert]).T, None if down_bias is None else down_bias[expert]
        )
        output += shares[:, expert, None] * result
    return output.reshape(x.shape).astype(x.dtype)


def quantized_experts(
    x: Array,
    router_logits: Array,
    *tensors: Array | None,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    weights_prepacked: int = 0,
    **settings: Any,
) -> Array:
    padded = [*tensors, *[None] * 12]
    layers: list[Any] = []
    for i in range(2):
        packed, scales, bias, zeros = *padded[3 * i : 3 * i + 3], padded[9 + i]
        assert packed is not None and scales is not None
        bits = settings.pop(f"fc{i + 1}_expert_weight_bits", expert_weight_bits)
        weights = unpack_bits(packed, bits).astype(np.float32)
        block = np.arange(weights.shape[2]) // (block_size or weights.shape[2])
        if zeros is None:
            weights -= 2 ** (bits - 1)
        else:
            weights -= np.atleast_3d(unpack_bits(zeros, bits))[:, : weights.shape[1], block]
        layers += [weights * np.atleast_3d(_wide(scales))[..., block], bias]
    settings.pop("fc3_expert_weight_bits", None)  # a fused gate is part of fc1
    return mixture_of_experts(x, router_logits, *layers, **settings)
