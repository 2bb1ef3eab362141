"""The other operators that exporters take from ONNX Runtime, for the graph reference.

They compute in float32 and round once, to the type of their input.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gqa_compiler.reference.cache_format import Array, unpack_bits
from gqa_compiler.reference.cutlass_layout import prepacked_codes
from gqa_compiler.reference.oracle import rms_norm


def wide(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def wide_sum(x: Array, *others: Array | None) -> Array:
    return sum((wide(other) for other in others if other is not None), wide(x))


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def rounded(x: Array, block: int) -> Array:
    """As int8 holds it, with a scale for each block of a row. A block of 0 leaves it as it is."""
    if not block:
        return wide(x)
    largest = np.maximum.reduceat(np.abs(wide(x)), np.arange(0, x.shape[-1], block), axis=-1)
    steps = np.maximum(largest / 127, 1e-30).repeat(block, axis=-1)[..., : x.shape[-1]]
    return np.rint(wide(x) / steps) * steps


def matmul(a: Array, b: Array, *, rounded_block: int = 0) -> Array:
    """NumPy has no fast product of 16-bit floats."""
    if a.dtype.kind in "iu":
        return a @ b
    return np.asarray(rounded(a, rounded_block) @ wide(b), a.dtype)


def matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
    """Nor of integers. An `a` that was not rounded gives a result that is not."""
    if a_zero is not None and a_zero.ndim == 1 < a.ndim:
        a_zero = a_zero[:, None]
    left, right = (
        x.astype(np.float64) - (0 if zero is None else zero)
        for x, zero in [(a, a_zero), (b, b_zero)]
    )
    return (left @ right).astype(np.int32 if a.dtype.kind in "iu" else a.dtype)


def not_quantized(x: Array) -> tuple[Array, ...]:
    """Stands in for DynamicQuantizeLinear, where a run must not round."""
    return x, np.ones((), x.dtype), np.zeros((), np.uint8)


def simplified_layer_normalization(
    x: Array, weight: Array, *, epsilon: float = 1e-5, axis: int = -1, stash_type: int = 1
) -> Array:
    rows = wide(x).reshape(*x.shape[:axis], -1)
    return rms_norm(rows, weight.reshape(-1), epsilon).reshape(x.shape).astype(weight.dtype)


def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = wide_sum(x, skip, bias)
    inverse = (np.mean(total**2, axis=-1, keepdims=True) + epsilon) ** -0.5
    output = total * inverse * wide(gamma)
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
    total = wide_sum(x, skip, bias)
    mean = total.mean(axis=-1, keepdims=True)
    inverse = (total.var(axis=-1, keepdims=True) + epsilon) ** -0.5
    output = wide_sum((total - mean) * inverse * wide(gamma), beta)
    return output.astype(x.dtype), mean, inverse, total.astype(x.dtype)


def gelu(x: Array, bias: Array | None = None) -> Array:
    z = wide_sum(x, bias)
    return (z * (1 + np.vectorize(math.erf, [z.dtype])(z / 2**0.5)) / 2).astype(x.dtype)


def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    z = wide_sum(x, bias)
    return (z * (1 + np.tanh((2 / math.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2).astype(x.dtype)


def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return (wide(x) * sigmoid(alpha * wide(x))).astype(x.dtype)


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
    accuracy_level: int = 0,  # only a permission to round
    rounded_block: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    if weight_prepacked:
        codes = prepacked_codes(packed, N, bits, interleaved=weight_prepacked == 1)
    else:
        codes = unpack_bits(packed.reshape(N, -1), bits)
    block = np.arange(K) // block_size if g_idx is None else g_idx[:K]
    weights = codes[:, :K].astype(np.float32)
    if zero_points is None:
        weights -= 2 ** (bits - 1)
    else:
        zeros = zero_points.reshape(N, -1)
        weights -= wide(unpack_bits(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, block]
    weights *= wide(scales).reshape(N, -1).take(block, axis=1)
    return wide_sum(rounded(a, rounded_block) @ weights.T, bias).astype(a.dtype)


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
    table *= wide(scales).take(block, quantize_axis)
    return table.take(indices, gather_axis).astype(scales.dtype)
