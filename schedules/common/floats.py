"""Converts between float32 and the types that tensors are stored in, on scalars or vectors."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like, retyped
from gqa_compiler.schedules.common.emit import let


def widen(raw: Expr, dtype: str) -> Expr:
    """Stored elements as float32."""
    if dtype != "bfloat16":
        return raw.astype(retyped(raw, "float32"))
    words = raw.astype(retyped(raw, "uint32"))
    return tirx.reinterpret(retyped(raw, "float32"), words << constant_like(words, 16))


def narrow(value: Expr, dtype: str) -> Expr:
    """float32 as stored elements, rounded to nearest even."""
    if dtype != "bfloat16":
        return value.astype(retyped(value, dtype))
    return bfloat16_bits(let(value))


def bfloat16_bits(value: Expr) -> Expr:
    """`value` is used several times, so it should have a name."""
    bits = tirx.reinterpret(retyped(value, "uint32"), value)
    shift, odd = constant_like(bits, 16), constant_like(bits, 1)
    rounded = (bits + constant_like(bits, 0x7FFF) + ((bits >> shift) & odd)) >> shift
    kept = tirx.Select(tirx.EQ(value, value), rounded, constant_like(bits, 0x7FC0))
    return kept.astype(retyped(value, "uint16"))
