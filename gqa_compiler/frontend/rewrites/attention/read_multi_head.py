"""Reads com.microsoft.MultiHeadAttention, with the meaning that ONNX Runtime's CPU kernel gives."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.attention.site import (
    Site,
    hide_unless,
    key_offsets,
    scores_shape,
    total_bias,
    with_past,
)
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import is_used, operand, optional, refuse_other_attributes
from gqa_compiler.ir.sizes.polynomial import ZERO, Dims, Poly
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.support.errors import Unproven


def read_multi_head(rewriter: Rewriter, node: ir.Node) -> Site:
    tensors, build, attributes = rewriter.tensors, rewriter.build, node.attributes
    refuse_other_attributes(node, "num_heads", "scale", "unidirectional", "mask_filter_value")
    padding, bias, past_key, past_value = (optional(node, k) for k in range(4, 8))
    if any(node.inputs[9:]):
        raise Unproven("cache_indirection is not supported")
    if any(map(is_used, node.outputs[3:])):
        raise Unproven("the qk output is not supported")
    if (past_key is None) != (past_value is None):
        raise Unproven("past_key and past_value go together")
    query, new_key, new_value = _heads(rewriter, node)
    buffers = []
    if (filled := optional(node, 8)) is not None:
        buffers = [operand(node, k) for k in (6, 7)]
        past_key, past_value = (_filled_rows(rewriter, buffer, filled) for buffer in buffers)
    key, value = with_past(rewriter, past_key, new_key), with_past(rewriter, past_value, new_value)
    scores, dtype = scores_shape(rewriter, query, key), tensors.dtype(query)

    parts = []
    if attributes.get_int("unidirectional", 0) == 1:
        past_rows = ZERO if past_key is None else tensors.shape(past_key, 4)[2]
        visible = build.op("Less", key_offsets(rewriter, scores, past_rows), 1)
        if not rewriter.facts.equal([past_rows + scores[2]], [scores[3]]):
            # The last query sees every key, however many are new.
            is_last = build.op("Equal", build.count(scores[2]), scores[2] - 1)
            visible = build.op("Or", visible, build.unsqueeze(is_last, 1))
        parts += hide_unless(rewriter, [visible], dtype)
    if padding is not None:
        hidden = attributes.get_float("mask_filter_value", -10000.0)
        parts.append(build.bias(_unpadded(rewriter, padding, scores), hidden, dtype))
    if bias is not None:
        for size, needed in zip(tensors.shape(bias, 4)[2:], scores[2:], strict=True):
            rewriter.facts.require_equal(size, needed, "attention_bias has size {}, not {}")
        parts.append(bias)
    presents = [key, value]
    for k, buffer in enumerate(buffers):
        presents[k] = _written_over(rewriter, buffer, presents[k])
    return Site(
        query,
        key,
        value,
        node.outputs[0],
        merged=True,
        bias=total_bias(rewriter, parts),
        scale=attributes.get_float("scale") or None,
        presents=dict(zip(node.outputs[1:], presents, strict=False)),
    )


def _filled_rows(rewriter: Rewriter, buffer: ir.Value, filled: ir.Value) -> ir.Value:
    if rewriter.goal.stock_runtime:
        raise Unproven("with past_sequence_length it already writes its cache in place")
    build, capacity = rewriter.build, rewriter.tensors.shape(buffer, 4)[2]
    end = build.op("Reshape", build.cast(filled, ir.DataType.INT64), [1])
    # A negative count would wrap around. As a full buffer, it is refused like any overflow.
    end = build.op("Where", build.op("Less", end, 0), [capacity], end)
    return build.op("Slice", buffer, [0], end, [2])


def _written_over(rewriter: Rewriter, buffer: ir.Value, rows: ir.Value) -> ir.Value:
    """Selects by index: TVM's simplifier stalls on the sizes of a Slice and a Concat here."""
    build = rewriter.build
    capacity, count = (rewriter.tensors.shape(value, 4)[2] for value in (buffer, rows))
    index = build.count(capacity)
    last = build.op("Gather", index, count - 1)  # fails if the rows do not fit
    is_spare = build.op("Greater", index, last)
    written = build.op("Gather", rows, build.op("Where", is_spare, last, index), axis=2)
    return build.op("Where", build.unsqueeze(is_spare, 1), buffer, written)


def _heads(rewriter: Rewriter, node: ir.Node) -> list[ir.Value]:
    """Query, key and value as [batch, heads, rows, size], from any of the four layouts."""
    tensors, build = rewriter.tensors, rewriter.build
    heads, projection_bias = node.attributes.get_int("num_heads", 0), optional(node, 3)
    given = [value for k in range(3) if (value := optional(node, k)) is not None]
    if len(given) < 3:  # the last one is [batch, rows, heads, 2 or 3, size]
        packed = operand(node, max(len(given) - 1, 0))
        if static(tensors.shape(packed, 5)[3]) != 4 - len(given):
            raise Unproven("the packed input has the wrong shape")
        parts = (build.op("Gather", packed, k, axis=3) for k in range(4 - len(given)))
        given[-1:] = [build.merge_heads(build.swap(part)) for part in parts]
    result, start = [], 0
    for value in given:
        if len(tensors.shape(value)) == 4:  # already projected, so it takes no bias
            result.append(value)
            continue
        if projection_bias is not None:
            end = start + static(tensors.shape(value, 3)[2], "the hidden size")
            value, start = build.op("Add", value, _part(rewriter, projection_bias, start, end)), end
        result.append(build.split_heads(value, heads))
    return result


def _part(rewriter: Rewriter, bias: ir.Value, start: int, end: int) -> ir.Value:
    """A constant stays one, so that the projections can still be packed."""
    if (array := rewriter.tensors.array(bias)) is None:
        return rewriter.build.cut(bias, 0, start, end)
    return rewriter.build.constant(array[start:end], rewriter.tensors.dtype(bias))


def _unpadded(rewriter: Rewriter, padding: ir.Value, scores: Dims) -> ir.Value:
    """Whether a key is a token, from lengths, [batch, keys] flags or [batch, rows, keys] flags."""
    build, shape = rewriter.build, rewriter.tensors.shape(padding)
    if len(shape) == 1:  # the form with 3 * batch + 2 entries also starts with the lengths
        rewriter.facts.require_at_most(scores[0], shape[0], "a batch of {} has {} lengths")
        lengths = build.cast(build.cut(padding, 0, 0, scores[0]), ir.DataType.INT64)
        return build.op("Less", build.count(scores[3]), build.unsqueeze(lengths, 1, 2, 3))
    if len(shape) not in (2, 3):
        raise Unproven(f"key_padding_mask has {len(shape)} axes")
    needed: tuple[Poly, ...] = (scores[0], *scores[5 - len(shape) :])
    for size, other in zip(shape, needed, strict=True):
        rewriter.facts.require_equal(size, other, "key_padding_mask has size {}, not {}")
    flags = build.unsqueeze(padding, *range(1, 5 - len(shape)))
    return build.op("Greater", flags, build.constant(0, rewriter.tensors.dtype(padding)))
