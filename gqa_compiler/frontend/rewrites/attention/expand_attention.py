"""Spells out the attention nodes that were not fused, in ordinary operators."""

from __future__ import annotations

import math

import onnx_ir as ir

from gqa_compiler.attention.spec import MAX_HEADS
from gqa_compiler.frontend.rewrites.attention.fuse_attention import ATTENTION_READERS
from gqa_compiler.frontend.rewrites.attention.site import Site, check_shapes, sees_a_key
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import operator
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.support.errors import Unproven


def expand_attention(rewriter: Rewriter) -> None:
    def rewrite(node: ir.Node) -> str:
        _expand(rewriter, ATTENTION_READERS[operator(node)](rewriter, node))
        return "expanded into ordinary operators"

    rewriter.each(ATTENTION_READERS, rewrite, "left alone")


def _expand(rewriter: Rewriter, site: Site) -> None:
    """Rounds where the standard's own definition does."""
    check_shapes(rewriter, site)
    tensors, build = rewriter.tensors, rewriter.build
    dtype, (_, heads, _, size) = tensors.dtype(site.query), tensors.shape(site.query, 4)
    group = static(heads) // static(tensors.shape(site.key)[1])
    if group > 1 and static(heads) > MAX_HEADS:
        raise Unproven(f"it has {heads} heads, above the limit of {MAX_HEADS}")

    def repeated(value: ir.Value) -> ir.Value:
        if group <= 1:
            return value
        return build.op("Gather", value, [head // group for head in range(static(heads))], axis=1)

    def times(value: ir.Value, factor: float) -> ir.Value:
        return build.op("Mul", value, build.constant(factor, dtype))

    scale = max(static(size, "the head size"), 1) ** -0.5 if site.scale is None else site.scale
    root = math.sqrt(abs(scale))  # shared between both sides, lest half precision overflow
    columns = build.op("Transpose", repeated(times(site.key, root)), perm=(0, 1, 3, 2))
    scaled = capped = build.op("MatMul", times(site.query, math.copysign(root, scale)), columns)
    if site.softcap:
        ratio = build.op("Div", scaled, build.constant(site.softcap, dtype))
        capped = times(build.op("Tanh", ratio), site.softcap)
    biased = capped if site.bias is None else build.op("Add", capped, site.bias)
    softmax = build.op("Softmax", build.cast(biased, site.softmax_type or dtype), axis=3)
    weights = build.cast(softmax, dtype)
    if site.bias is not None:
        weights = build.zero_unless(sees_a_key(rewriter, site.bias), weights)
    mixed = build.op("MatMul", build.cast(weights, tensors.dtype(site.value)), repeated(site.value))
    output = build.cast(mixed, dtype)

    rewriter.replace(site.output, build.merge_heads(output) if site.merged else output)
    for old, new in site.presents.items():
        rewriter.replace(old, new)
    if site.scores is not None:
        old, stage = site.scores
        rewriter.replace(old, (scaled, capped, biased, weights)[stage])
