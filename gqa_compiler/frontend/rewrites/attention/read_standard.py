"""Reads the standard Attention operator, opsets 23 to 25."""

from __future__ import annotations

import math

import onnx
import onnx_ir as ir

from gqa_compiler.frontend.rewrites.attention.site import (
    MASK_WIDTH,
    SCALED,
    WEIGHTS,
    Site,
    hide_unless,
    key_offsets,
    scores_shape,
    total_bias,
    with_past,
)
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import is_used, operand, optional
from gqa_compiler.ir.sizes.polynomial import Poly
from gqa_compiler.support.errors import Unproven

VERSIONS = (23, 24, 25)


def read_standard(rewriter: Rewriter, node: ir.Node) -> Site:
    tensors, build, attributes = rewriter.tensors, rewriter.build, node.attributes
    schema = onnx.defs.get_schema("Attention", max(tensors.opset, VERSIONS[0]))
    if tensors.opset < VERSIONS[0] or schema.since_version not in VERSIONS:
        raise Unproven(f"its meaning in opset {tensors.opset} is not known")
    query, key, value = (operand(node, k) for k in range(3))
    mask, past_key, past_value, lengths = (optional(node, k) for k in range(3, 7))
    if (past_key is None) != (past_value is None) or None not in (past_key, lengths):
        raise Unproven("past_key needs past_value, and excludes nonpad_kv_seqlen")
    if merged := len(tensors.shape(query)) == 3:
        query = build.split_heads(query, attributes.get_int("q_num_heads", 0))
        key, value = (
            build.split_heads(v, attributes.get_int("kv_num_heads", 0)) for v in (key, value)
        )
    key, value = with_past(rewriter, past_key, key), with_past(rewriter, past_value, value)
    scores, dtype = scores_shape(rewriter, query, key), tensors.dtype(query)

    visible = []
    first: ir.Value | Poly = Poly.of(0) if past_key is None else tensors.shape(past_key, 4)[2]
    if lengths is not None:
        (count,) = tensors.shape(lengths, 1)
        rewriter.facts.require_equal(count, scores[0], "nonpad_kv_seqlen has size {}, not {}")
        ends = build.unsqueeze(lengths, 1, 2, 3)
        first = build.op("Sub", ends, scores[2])
        visible.append(build.op("Less", build.count(scores[3]), ends))
    left = attributes.get_int("left_window_size", -1)
    right = 0 if attributes.get_int("is_causal", 0) else attributes.get_int("right_window_size", -1)
    if right >= 0:
        visible.append(build.op("LessOrEqual", key_offsets(rewriter, scores, first), right))
    if left >= 0:
        visible.append(build.op("GreaterOrEqual", key_offsets(rewriter, scores, first), -left))
    parts = hide_unless(rewriter, visible, dtype)
    if mask is not None:
        parts.append(_mask_as_bias(rewriter, mask, scores[3], dtype))

    output, *others = node.outputs
    stage, precision = (
        attributes.get_int(n, 0) for n in ("qk_matmul_output_mode", "softmax_precision")
    )
    if not SCALED <= stage <= WEIGHTS or precision not in (
        0,
        *(t for t in ir.DataType if t.is_floating_point()),
    ):
        raise Unproven("qk_matmul_output_mode or softmax_precision is invalid")
    return Site(
        query,
        key,
        value,
        output,
        merged,
        bias=total_bias(rewriter, parts),
        scale=attributes.get_float("scale"),
        softcap=max(attributes.get_float("softcap", 0.0), 0.0),
        softmax_type=ir.DataType(precision) if precision else None,
        presents=dict(zip(others, (key, value), strict=False)),
        scores=(others[2], stage) if len(others) > 2 and is_used(others[2]) else None,
        lengths=lengths,
        window_to_lengths=left + 1 if lengths is not None and right == 0 and mask is None else None,
    )


def _mask_as_bias(rewriter: Rewriter, mask: ir.Value, keys: Poly, dtype: ir.DataType) -> ir.Value:
    """A mask may stop short of the last keys, and then hides them."""
    tensors, build = rewriter.tensors, rewriter.build
    is_boolean = tensors.dtype(mask) == ir.DataType.BOOL
    bias = build.bias(mask, -math.inf, dtype) if is_boolean else build.cast(mask, dtype)
    if not tensors.shape(mask):
        return bias
    *outer, width = tensors.shape(mask)
    if tensors.opset == VERSIONS[0] and width.constant == 1:
        return bias
    rewriter.facts.require_at_most(width, keys, MASK_WIDTH)
    if tensors.opset == VERSIONS[0] and (keys - width).symbols:
        # Short masks came with the next version; ONNX Runtime refuses them.
        rewriter.facts.require_equal(width, keys, MASK_WIDTH)
    if rewriter.facts.equal([width], [keys]):
        return bias
    missing = build.full([*outer, keys], -math.inf, dtype)
    return build.op("Concat", bias, build.cut(missing, len(outer), width, keys), axis=-1)
