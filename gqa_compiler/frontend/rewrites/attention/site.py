"""One attention computation, in the form that all its spellings are read into."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.rules import broadcast, static
from gqa_compiler.support.errors import Unproven

# The stages at which scores can be an output, numbered as `qk_matmul_output_mode` does.
SCALED, CAPPED, BIASED, WEIGHTS = range(4)
MASK_WIDTH = "the mask has {} columns, but there are {} past and new tokens"


@dataclass
class Site:
    """`softmax(cap(scale * query @ key^T) + bias) @ value`; a row that is all -inf gives zeros.

    Query, key and value are [batch, heads, rows, size]. Key and value include any past.
    """

    query: ir.Value
    key: ir.Value
    value: ir.Value
    output: ir.Value  # the value to replace: [batch, heads, rows, size], or with merged heads
    merged: bool = False
    bias: ir.Value | None = None
    scale: float | None = None  # None is 1 / sqrt(size)
    softcap: float = 0.0
    softmax_type: ir.DataType | None = None
    presents: dict[ir.Value, ir.Value] = field(default_factory=dict)  # output: key or value
    scores: tuple[ir.Value, int] | None = None  # an output, and its stage
    lengths: ir.Value | None = None  # [batch]; the bias hides the keys from there on
    # Set if the bias is nothing but a causal band that ends at `lengths`. 0 is unlimited.
    window_to_lengths: int | None = None


def scores_shape(rewriter: Rewriter, query: ir.Value, key: ir.Value) -> Dims:
    return (*rewriter.tensors.shape(query, 4)[:3], rewriter.tensors.shape(key, 4)[2])


def check_shapes(rewriter: Rewriter, site: Site) -> None:
    """Records what the sizes of any attention must satisfy."""
    query, key, value = (rewriter.tensors.shape(v, 4) for v in (site.query, site.key, site.value))
    for left, right in [(query[0], key[0]), (query[3], key[3]), *zip(key[:3], value, strict=False)]:
        rewriter.facts.require_equal(left, right, "query, key and value have sizes {} and {}")
    if site.bias is not None:
        scores = scores_shape(rewriter, site.query, site.key)
        broadcast_to = broadcast(rewriter.facts, [scores, rewriter.tensors.shape(site.bias)])
        for left, right in zip(reversed(broadcast_to), reversed(scores), strict=False):
            rewriter.facts.require_equal(left, right, "the mask has size {}, and the scores {}")
    heads, kv_heads = (static(shape[1], "the number of heads") for shape in (query, key))
    if kv_heads < 1 or heads % kv_heads:
        raise Unproven(f"{heads} query heads cannot share {kv_heads} key heads")


def with_past(rewriter: Rewriter, past: ir.Value | None, new: ir.Value) -> ir.Value:
    return new if past is None else rewriter.build.op("Concat", past, new, axis=2)


def key_offsets(rewriter: Rewriter, scores: Dims, first: ir.Value | Poly) -> ir.Value:
    """How far each key lies ahead of each query, if the first query is at position `first`."""
    build = rewriter.build
    positions = build.op("Add", build.unsqueeze(build.count(scores[2]), 1), first)
    return build.op("Sub", build.count(scores[3]), positions)


def hide_unless(rewriter: Rewriter, visible: list[ir.Value], dtype: ir.DataType) -> list[ir.Value]:
    """The bias, if any, that hides a key unless every condition holds."""
    build = rewriter.build
    return [build.bias(build.joined("And", visible), -math.inf, dtype)] if visible else []


def total_bias(rewriter: Rewriter, parts: list[ir.Value]) -> ir.Value | None:
    return rewriter.build.joined("Add", parts) if parts else None


def sees_a_key(rewriter: Rewriter, bias: ir.Value) -> ir.Value:
    """Whether a row of the bias holds anything but -inf, with four axes."""
    build, dtype = rewriter.build, rewriter.tensors.dtype(bias)
    shown = build.op("Greater", build.expand(bias, [1, 1, 1, 1]), build.constant(-math.inf, dtype))
    any_shown = build.along("ReduceMax", build.cast(shown, ir.DataType.INT32), 3)
    return build.cast(any_shown, ir.DataType.BOOL)
