"""How a key/value cache holds real values, and which tokens it holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names bfloat16 and float8_e4m3fn)
import numpy as np
from numpy.typing import NDArray

from gqa_compiler.attention.spec import AttentionSpec

Array = NDArray[Any]
Tensors = Mapping[str, Array]

CACHES = {"present_key": "past_key", "present_value": "past_value"}
CODE_RANGES = {"int8": (-128, 127), "int4": (-8, 7), "fp8": (-448, 448)}


def resident_rows(spec: AttentionSpec, tokens: int, capacity: int) -> int:
    """Rows in use in a cache that has been given `tokens` tokens."""
    if not spec.window_cache or tokens <= capacity:
        return tokens
    return spec.window + (tokens - capacity - 1) % (capacity - spec.window + 1)


def unpack_bits(packed: Array, bits: int) -> Array:
    """Splits each byte of the last axis into fields of `bits` bits, the lowest first."""
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@dataclass(frozen=True)
class CacheFormat:
    """Converts between real values (..., kv_heads, rows, head_size) and stored elements."""

    spec: AttentionSpec
    step: Array | float = 1.0  # the value of one code

    @staticmethod
    def of(spec: AttentionSpec, feeds: Tensors) -> list[CacheFormat]:
        """The formats of the key cache and the value cache."""
        if not spec.quantized:
            return [CacheFormat(spec)] * 2
        shape = (spec.kv_heads if spec.per_channel else 1, 1, -1)
        scales = feeds["k_scale"], feeds["v_scale"]
        return [CacheFormat(spec, scale.astype(np.float64).reshape(shape)) for scale in scales]

    def store(self, values: Array) -> Array:
        kind = self.spec.quantization
        if kind == "none":
            return values.astype(self.spec.cache_dtype)
        codes = np.clip(values / self.step, *CODE_RANGES[kind])
        if kind == "int4":
            nibbles = (np.rint(codes) + 8).astype(np.uint8)
            return nibbles[..., 0::2] | (nibbles[..., 1::2] << 4)
        return (np.rint(codes) if kind == "int8" else codes).astype(self.spec.cache_dtype)

    def load(self, stored: Array) -> Array:
        if self.spec.quantization == "int4":
            return (unpack_bits(stored, 4) - 8.0) * self.step
        return stored.astype(np.float64) * self.step

    def round(self, values: Array) -> Array:
        """What is read back after `values` were stored."""
        return self.load(self.store(values))
