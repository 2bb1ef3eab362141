"""The score hook: from a dot product to a logit. Every kernel of every target calls it."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr, Var

from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic
from gqa_compiler.attention.lengths import Sizes
from gqa_compiler.attention.spec import AttentionSpec

Bias = Callable[[], Expr]  # loads the elements of attention_bias that belong to some dot products


def logit(
    spec: AttentionSpec,
    arithmetic: Arithmetic,
    dot: Expr,
    head: Expr,
    query: Expr,
    key: Expr,
    bias: Bias,
) -> Expr:
    """`dot` includes `query_factor`, and the result is in `unit`s.

    The query head and the positions of query and key are int32, with the lanes of `dot`. Keys that
    the mask hides afterwards may have any position.
    """
    if spec.softcap:
        dot = arithmetic.tanh(dot) * (spec.softcap * unit(spec))
    if spec.bias:
        dot = dot + bias() * unit(spec)
    return dot


def query_factor(spec: AttentionSpec) -> float:
    """Multiplies the query once, instead of every dot product."""
    scale = spec.scale or 1 / math.sqrt(spec.head_size)
    return scale / spec.softcap if spec.softcap else scale * unit(spec)


def unit(spec: AttentionSpec) -> float:
    """What logits are kept times. log2(e) saves a multiplication in the softmax.

    A bias may be any float, so it needs room: a quarter of it neither overflows nor is rounded.
    """
    return 0.25 if spec.bias or spec.qk_output == "scores" else LOG2_E


def lowest_bias_hides(spec: AttentionSpec) -> bool:
    """Whether float32's lowest value counts as minus infinity. ONNX Runtime has this rule."""
    return not spec.softcap and spec.qk_output == "none"


def bias_offset(sizes: Sizes, entry: Expr, head: Expr, token: Expr) -> Expr:
    """Where a query's row starts in the flattened bias. An axis of size 1 is broadcast."""
    offset = entry * 0
    for axis, index in [("bias_batch", entry), ("bias_heads", head), ("bias_rows", token)]:
        offset = offset * sizes[axis] + tirx.min(index, sizes[axis] - 1)
    return offset * sizes["bias_columns"]


class Trace:
    """What `logit` does for a spec. It is found by running it, so no fast path misses a feature."""

    def __init__(self, spec: AttentionSpec) -> None:
        self.reads_bias, dot = False, Var("dot", "float32")
        head, query, key = (Var(name, "int32") for name in ("head", "query", "key"))
        self.is_only_scale = dot.same_as(logit(spec, self, dot, head, query, key, self._bias))

    def _bias(self) -> Expr:
        self.reads_bias = True
        return Var("bias", "float32")

    def _opaque(self, x: Expr, scale: float = 1.0) -> Expr:
        return Var("result", x.ty)

    exp2 = tanh = reciprocal = let = _opaque
