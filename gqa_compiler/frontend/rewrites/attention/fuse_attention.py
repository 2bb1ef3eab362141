"""Replaces each spelling of attention with GroupQueryAttention, where that is exact."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import onnx_ir as ir

from gqa_compiler.attention.spec import MAX_HEAD_SIZE, MAX_HEADS
from gqa_compiler.frontend.rewrites.analysis.views import KERNEL_FLOATS
from gqa_compiler.frontend.rewrites.attention.cache_forms import (
    KEYS_AS_PAST,
    appended,
    believe_declared_rows,
    candidate_forms,
)
from gqa_compiler.frontend.rewrites.attention.external_cache import borrowing_form, scattering_form
from gqa_compiler.frontend.rewrites.attention.gqa_node import GqaOperands, write_gqa
from gqa_compiler.frontend.rewrites.attention.grouping import without_repeats
from gqa_compiler.frontend.rewrites.attention.read_multi_head import read_multi_head
from gqa_compiler.frontend.rewrites.attention.read_softmax import is_attention, read_softmax
from gqa_compiler.frontend.rewrites.attention.read_standard import read_standard
from gqa_compiler.frontend.rewrites.attention.site import (
    MASK_WIDTH,
    Site,
    check_shapes,
    scores_shape,
    sees_a_key,
)
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter, depends_on
from gqa_compiler.ir.onnx_nodes import operator
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.support.errors import Unproven

ATTENTION_READERS: dict[str, Callable[[Rewriter, ir.Node], Site]] = {
    "Attention": read_standard,
    "com.microsoft.MultiHeadAttention": read_multi_head,
}


def has_attention(rewriter: Rewriter) -> bool:
    return any(
        operator(node) in ATTENTION_READERS
        or (operator(node) == "Softmax" and is_attention(rewriter.tensors, node))
        for node in rewriter.model.graph
    )


def fuse_attention(rewriter: Rewriter) -> None:
    def rewrite(node: ir.Node) -> str | None:
        site = ATTENTION_READERS.get(operator(node), read_softmax)(rewriter, node)
        return _fuse(rewriter, node, site) if site else None

    rewriter.each([*ATTENTION_READERS, "Softmax"], rewrite, "not fused")


def _fuse(rewriter: Rewriter, node: ir.Node, read: Site) -> str:
    check_shapes(rewriter, read)
    _check_limits(rewriter, read)
    key, value = without_repeats(rewriter, read.key, read.value)
    site = dataclasses.replace(read, key=key, value=value)
    gqa = _plan(rewriter, site)
    fused = write_gqa(rewriter, node, site, gqa)
    output, *presents = fused.outputs
    if gqa.finish is not None:
        output = gqa.finish(output)
    if not site.merged:
        output = rewriter.build.split_heads(output, static(rewriter.tensors.shape(site.query)[1]))
    rewriter.replace(site.output, output)
    for old, new in [*site.presents.items(), *zip(gqa.replaces, presents, strict=False)]:
        rewriter.replace(old, new)
    if gqa.padding is not None:
        rewriter.padding_masks[fused] = gqa.padding
    return _summary(rewriter, site, gqa)


def _plan(rewriter: Rewriter, site: Site) -> GqaOperands:
    scores, lengths = scores_shape(rewriter, site.query, site.key), site.lengths
    window = site.window_to_lengths
    if lengths is not None and window is not None and rewriter.facts.proves(scores[3] - scores[2]):
        if rewriter.goal.right_padded:
            writing = scattering_form(rewriter, site, lengths, window)
            if writing is not None and _is_acyclic(writing):
                return writing
        return borrowing_form(rewriter, site, lengths, window)

    if appended(rewriter, site):
        believe_declared_rows(rewriter, site, [site.key, *site.presents])
    goal = rewriter.goal
    if goal.right_padded and site.bias is not None:
        # A padding mask has a column for each key; it is not one column that is broadcast.
        for width in rewriter.tensors.shape(site.bias)[-1:]:
            if width.symbols:
                rewriter.facts.require_equal(width, scores[3], MASK_WIDTH)
    mask = rewriter.mask(site.bias, scores)
    gqa = next(filter(_is_acyclic, candidate_forms(rewriter, site, mask)))
    if goal.stock_runtime and mask.empty_rows and gqa.bias is not None and site.bias is not None:
        gqa.finish = functools.partial(_zero_empty_rows, rewriter, site.bias, static(scores[1]))
    gqa.padding = mask.padding if gqa.replaces else None
    return gqa


def _check_limits(rewriter: Rewriter, site: Site) -> None:
    tensors = rewriter.tensors
    _, heads, _, channels = tensors.shape(site.query, 4)
    size, dtype = static(channels, "the head size"), tensors.dtype(site.query)
    rules = [
        (site.scores is None, "its scores are an output"),
        (dtype in KERNEL_FLOATS, f"it computes in {dtype}"),
        (site.softmax_type != ir.DataType.DOUBLE, "its softmax computes in DOUBLE"),
        (tensors.dtype(site.value) == dtype, "the values have a type of their own"),
        (tensors.shape(site.value, 4)[3] == channels, "the values have a head size of their own"),
        (site.scale is None or 0 < abs(site.scale) < math.inf, f"its scale is {site.scale}"),
        (static(heads) <= MAX_HEADS and 0 < size <= MAX_HEAD_SIZE, "its heads are too large"),
    ]
    if rewriter.goal.stock_runtime:
        rules += [
            (size % 8 == 0, f"ONNX Runtime needs a head size divisible by 8, not {size}"),
            (dtype != ir.DataType.BFLOAT16, "ONNX Runtime has no bfloat16 kernel for CPUs"),
        ]
    for holds, reason in rules:
        if not holds:
            raise Unproven(reason)


def _is_acyclic(gqa: GqaOperands) -> bool:
    """A call cannot produce a cache that one of its own operands is computed from."""
    return not gqa.replaces or not depends_on(gqa.operands(), set(gqa.replaces))


def _zero_empty_rows(rewriter: Rewriter, bias: ir.Value, heads: int, output: ir.Value) -> ir.Value:
    """Some of ONNX Runtime's kernels give NaN there, which the next layer would spread."""
    tensors, build = rewriter.tensors, rewriter.build
    width = static(tensors.shape(output, 3)[2])
    by_head = build.op("Reshape", output, [0, 0, heads, width // heads])
    keep = build.swap(sees_a_key(rewriter, bias))
    return build.op("Reshape", build.zero_unless(keep, by_head), [0, 0, width])


def _summary(rewriter: Rewriter, site: Site, gqa: GqaOperands) -> str:
    heads, kv_heads = (rewriter.tensors.shape(value)[1] for value in (site.query, site.key))
    features = [
        f"{heads} heads over {kv_heads}",
        *["causal"] * (gqa.causal and gqa.form != KEYS_AS_PAST),
        *[f"a window of {gqa.window}"] * bool(gqa.window),
        gqa.form,
        *gqa.remarks,
    ]
    return f"fused ({', '.join(features)})"
