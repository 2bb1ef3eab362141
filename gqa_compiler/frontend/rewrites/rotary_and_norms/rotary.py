"""Reads RotaryEmbedding of either domain, and its multimodal form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gqa_compiler.attention.packing import POSITION_STREAMS
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import operand, operator, optional, refuse_other_attributes
from gqa_compiler.ir.sizes.facts import equals
from gqa_compiler.ir.sizes.polynomial import ONE, Dims, Poly, product
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.support.errors import Unproven

MULTIMODAL = "com.microsoft.MRotaryEmbedding"
ROTARY_OPERATORS = ("RotaryEmbedding", "com.microsoft.RotaryEmbedding", MULTIMODAL)


@dataclass(frozen=True)
class Rotary:
    input: ir.Value  # [batch, heads, rows, size], or with merged heads
    output: ir.Value
    heads: int
    head_size: int
    pairs: int  # of channels that turn
    interleaved: bool
    cos: ir.Value  # [positions, pairs]; without positions, [batch or 1, rows, pairs]
    sin: ir.Value
    positions: ir.Value | None  # [batch or 1, rows]


def read_rotary(rewriter: Rewriter, node: ir.Node) -> Rotary:
    tensors, attributes = rewriter.tensors, node.attributes
    if node in tensors.malformed:
        raise Unproven(tensors.malformed[node])
    known = ["interleaved", "num_heads", "rotary_embedding_dim"]
    if is_multimodal := operator(node) == MULTIMODAL:
        known += ["mrope_layout", "mrope_section", "scale"]
    if node.domain:
        known += ["scale"] * (attributes.get_float("scale") == 1)
        known += ["is_packed_batching"] * (attributes.get_int("is_packed_batching") == 0)
    refuse_other_attributes(node, *known)
    cos, sin = (operand(node, k + bool(node.domain)) for k in (1, 2))
    positions = operand(node, 1) if node.domain else optional(node, 3)
    table = tensors.shape(cos, 3 if positions is None else 2)
    for ours, other in zip(table, tensors.shape(sin, len(table)), strict=True):
        rewriter.facts.require_equal(ours, other, "the rotary tables have sizes {} and {}")
    pairs, shape = static(table[-1], "the width of the tables"), tensors.shape(node.inputs[0])
    turned = attributes.get_int("rotary_embedding_dim", 0)

    if len(shape) == 4:
        batch, heads, rows, size = shape[0], static(shape[1]), shape[2], static(shape[3])
    else:
        batch, rows, width = tensors.shape(node.inputs[0], 3)
        heads = attributes.get_int("num_heads", 0)
        if node.domain and not heads and not turned and pairs:
            heads = static(width) // (2 * pairs)
        if heads < 1 or static(width) % heads:
            raise Unproven(f"the hidden size is not a multiple of {heads} heads")
        size = static(width) // heads
    if not 0 < 2 * pairs == (turned or size) <= size:
        raise Unproven(f"tables of width {pairs} cannot turn {turned or size} channels of {size}")
    if is_multimodal:
        cos, sin = (_by_streams(rewriter, node, x, (batch, rows), pairs) for x in (cos, sin))
        positions, table = None, tensors.shape(cos, 3)
    if positions is not None:
        positions = _every_position(rewriter, positions, (batch, rows), offsets=bool(node.domain))
    else:
        rewriter.facts.require_equal(table[1], rows, "the rotary tables have {} rows for {} tokens")
    entries = table[0] if positions is None else tensors.shape(positions, 2)[0]
    fits = equals(entries, batch), equals(entries, ONE)
    rewriter.facts.check(fits, "the rotation has a batch of {}, not {}", entries, batch)
    interleaved = attributes.get_int("interleaved", 0) != 0
    return Rotary(
        operand(node, 0), node.outputs[0], heads, size, pairs, interleaved, cos, sin, positions
    )


def _every_position(
    rewriter: Rewriter, positions: ir.Value, tokens: Dims, *, offsets: bool
) -> ir.Value:
    """With `offsets`, a lone element is the position of the first row."""
    build, shape = rewriter.build, rewriter.tensors.shape(positions)
    if offsets and len(shape) < 2:
        rewriter.facts.require_equal(product(shape), ONE, "position_ids has {} elements, not {}")
        return build.op("Add", build.op("Reshape", positions, [1, 1]), build.count(tokens[1]))
    rows = rewriter.tensors.shape(positions, 2)[1]
    rewriter.facts.require_equal(rows, tokens[1], "position_ids has {} columns for {} tokens")
    return positions


def _by_streams(
    rewriter: Rewriter, node: ir.Node, table: ir.Value, tokens: Dims, pairs: int
) -> ir.Value:
    """A [batch, rows, pairs] table, each of whose columns follows one stream of positions."""
    build, tensors, positions = rewriter.build, rewriter.tensors, operand(node, 1)
    sections = list(node.attributes.get_ints("mrope_section", []))
    if len(sections) != POSITION_STREAMS or min(sections) < 0 or sum(sections) != pairs:
        raise Unproven(f"mrope_section={sections} does not cut {pairs} columns in three")
    if (layout := node.attributes.get_int("mrope_layout", 0)) not in (0, 1):
        raise Unproven(f"mrope_layout={layout} is neither 0 nor 1")
    for have, want in zip(
        tensors.shape(positions, 3), (Poly.of(POSITION_STREAMS), *tokens), strict=True
    ):
        rewriter.facts.require_equal(have, want, "an axis of position_ids has size {}, not {}")
    streams = np.repeat(range(POSITION_STREAMS), sections)
    if layout == 1:
        turn, stream = np.divmod(range(pairs), POSITION_STREAMS)
        streams = np.where(turn < np.take(sections, stream), stream, 0)
    # Gather would count a negative position from the table's end. So it becomes too negative.
    below = build.op("Sub", positions, tensors.shape(table, 2)[0])
    rows = build.op("Where", build.op("Less", positions, 0), below, positions)
    angles = build.op("Gather", table, rows)
    result, *others = (build.cut(angles, 0, k, k + 1) for k in range(POSITION_STREAMS))
    for k, other in enumerate(others, 1):
        result = build.op("Where", build.constant(streams == k, ir.DataType.BOOL), other, result)
    if (scale := node.attributes.get_float("scale", 1.0)) != 1:
        result = build.op("Mul", result, build.constant(scale, tensors.dtype(table)))
    return build.along("Squeeze", result, 0)
