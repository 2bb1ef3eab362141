"""Replaces each spelling of attention with GroupQueryAttention, where that is exact."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable

import onnx_ir as ir

from gqa_compiler.attention.spec import MAX_HEAD_SIZE, MAX_HEADS
from gqa_compiler.rewrites.analysis.facts import Unproven
from gqa_compiler.rewrites.analysis.masks import describe_mask
from gqa_compiler.rewrites.analysis.nodes import operator, static
from gqa_compiler.rewrites.cache_forms import (
    KEYS_AS_PAST,
    appended,
    believe_declared_rows,
    candidate_calls,
)
from gqa_compiler.rewrites.call import Call, write_call
from gqa_compiler.rewrites.external_cache import borrowing_call, scattering_call
from gqa_compiler.rewrites.grouping import without_repeats
from gqa_compiler.rewrites.read_multi_head import read_multi_head
from gqa_compiler.rewrites.read_softmax import read_softmax
from gqa_compiler.rewrites.read_standard import read_standard
from gqa_compiler.rewrites.rewriter import Rewriter, depends_on
from gqa_compiler.rewrites.site import Site, check_shapes, scores_shape, sees_a_key

ATTENTION_READERS: dict[str, Callable[[Rewriter, ir.Node], Site]] = {
    "Attention": read_standard,
    "com.microsoft.MultiHeadAttention": read_multi_head,
}
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def fuse_attention(rewriter: Rewriter) -> None:
    def rewrite(node: ir.Node) -> str | None:
        site = ATTENTION_READERS.get(operator(node), read_softmax)(rewriter, node)
        return site and _fuse(rewriter, node, site)

    rewriter.each([*ATTENTION_READERS, "Softmax"], rewrite, "not fused")


def _fuse(rewriter: Rewriter, node: ir.Node, read: Site) -> str:
    tensors, build = rewriter.tensors, rewriter.build
    check_shapes(rewriter, read)
    _check_limits(rewriter, read)
    key, value = without_repeats(rewriter, read.key, read.value)
    site = dataclasses.replace(read, key=key, value=value)
    scores = scores_shape(rewriter, site.query, key)

    if (
        site.lengths is not None
        and (window := site.window_to_lengths) is not None
        and rewriter.facts.proves(scores[3] - scores[2])
    ):
        call = _first_without_cycle([scattering_call(rewriter, site, site.lengths, window)])
        finish = None
        if call is None:
            call, finish = borrowing_call(rewriter, site, site.lengths, window)
        output, *presents = write_call(rewriter, node, site, call).outputs
        output = finish(output) if finish else output
    else:
        if appended(rewriter, site):
            believe_declared_rows(rewriter, site, [key, *site.presents])
        mask = describe_mask(tensors, site.bias, scores, zero_or_one=rewriter.goal.right_padded)
        call = _first_without_cycle(candidate_calls(rewriter, site, mask))
        assert call is not None, "the last candidate replaces nothing"
        output, *presents = write_call(rewriter, node, site, call).outputs
        if rewriter.goal.stock_runtime and mask.empty_rows and call.bias and site.bias:
            output = _zero_empty_rows(rewriter, output, site.bias, static(scores[1]))
        if call.replaces and mask.padding is not None:
            rewriter.padding_masks[presents[0]] = mask.padding

    rewriter.replace(
        site.output, output if site.merged else build.split_heads(output, static(scores[1]))
    )
    for old, new in [*site.presents.items(), *zip(call.replaces, presents, strict=False)]:
        rewriter.replace(old, new)
    return _summary(rewriter, site, call)


def _check_limits(rewriter: Rewriter, site: Site) -> None:
    tensors = rewriter.tensors
    _, heads, _, channels = tensors.shape(site.query, 4)
    size, dtype = static(channels, "the head size"), tensors.dtype(site.query)
    rules = [
        (site.scores is None, "its scores are an output"),
        (dtype in _FLOATS, f"it computes in {dtype}"),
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


def _first_without_cycle(calls: Iterable[Call | None]) -> Call | None:
    """A call cannot produce a cache that one of its own operands is computed from."""
    usable = (
        c for c in calls if c and not (c.replaces and depends_on(c.operands(), {*c.replaces}))
    )
    return next(usable, None)


def _zero_empty_rows(rewriter: Rewriter, output: ir.Value, bias: ir.Value, heads: int) -> ir.Value:
    """Some of ONNX Runtime's kernels give NaN there, which the next layer would spread."""
    tensors, build = rewriter.tensors, rewriter.build
    width = static(tensors.shape(output, 3)[2])
    by_head = build.op("Reshape", output, [0, 0, heads, width // heads])
    keep = build.swap(sees_a_key(rewriter, bias))
    return build.op("Reshape", build.zero_unless(keep, by_head), [0, 0, width])


def _summary(rewriter: Rewriter, site: Site, call: Call) -> str:
    heads, kv_heads = (rewriter.tensors.shape(value)[1] for value in (site.query, site.key))
    features = [
        f"{heads} heads over {kv_heads}",
        *["causal"] * (call.causal and call.form != KEYS_AS_PAST),
        *[f"a window of {call.window}"] * bool(call.window),
        call.form,
        *call.remarks,
    ]
    return f"fused ({', '.join(features)})"
