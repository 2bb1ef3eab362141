"""From a dot product to a logit: scale, softcap, bias and the change to base 2, in that order."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic
from gqa_compiler.attention.lengths import Sizes
from gqa_compiler.attention.spec import AttentionSpec


def unit(spec: AttentionSpec) -> float:
    """What scores are kept times. log2(e) saves a multiplication in the softmax.

    A bias may be any float, so it needs room: a quarter of it neither overflows nor is rounded.
    """
    return 0.25 if spec.bias or spec.qk_output == "scores" else LOG2_E


def query_factor(spec: AttentionSpec) -> float:
    """Multiplies the query once, instead of every dot product."""
    scale = spec.scale or 1 / math.sqrt(spec.head_size)
    return scale / spec.softcap if spec.softcap else scale * unit(spec)


def capped(spec: AttentionSpec, arithmetic: Arithmetic, dot: Expr) -> Expr:
    """The score before the bias, from a dot product that includes query_factor."""
    return arithmetic.tanh(dot) * (spec.softcap * unit(spec)) if spec.softcap else dot


def biased(spec: AttentionSpec, capped_score: Expr, bias: Expr) -> Expr:
    return capped_score + bias * unit(spec)


def bias_offset(sizes: Sizes, entry: Expr, head: Expr, token: Expr) -> Expr:
    """Where a query's row starts in the flattened bias. An axis of size 1 is broadcast."""
    offset = entry * 0
    for axis, index in [("bias_batch", entry), ("bias_heads", head), ("bias_rows", token)]:
        offset = offset * sizes[axis] + tirx.min(index, sizes[axis] - 1)
    return offset * sizes["bias_columns"]
