"""Spells out the scatter nodes that no attention absorbed, in ordinary operators."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, any_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.movement import move_of
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import operand, optional
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import Unproven


def expand_scatter(rewriter: Rewriter) -> None:
    rewriter.each(["TensorScatter"], lambda node: _expand(rewriter, node), "left alone")


def drop_full_scatters(rewriter: Rewriter) -> None:
    """PyTorch exports `mask[..., :n] = y` as a ScatterND, even where n is the whole width."""

    def drop(node: ir.Node) -> str:
        tensors, result = rewriter.tensors, node.outputs[0]
        if (move := move_of(tensors, node)) is None:
            raise Unproven("it has no data")
        index = any_index(tensors.facts, len(tensors.shape(result)))
        updates, _ = move(Evaluator(tensors, Case(tensors.facts)), node, result, index)
        rewriter.replace(result, updates)
        return "dropped: it overwrites everything"

    rewriter.each(["ScatterND"], drop, "left alone")


def _expand(rewriter: Rewriter, node: ir.Node) -> str:
    """Each row of the cache picks the row of the update that lands on it, if any."""
    tensors, build = rewriter.tensors, rewriter.build
    cache, update = operand(node, 0), operand(node, 1)
    shape, mode = tensors.shape(cache), node.attributes.get_string("mode", "linear")
    axis = axis_of(node.attributes.get_int("axis", -2), len(shape))
    if axis == 0 or mode not in ("linear", "circular"):
        raise Unproven(f"axis {axis} with mode {mode!r} is invalid")
    capacity, rows = shape[axis], tensors.shape(update, len(shape))[axis]
    starts = optional(node, 2) or build.full([shape[0]], 0, ir.DataType.INT64)
    (count,) = tensors.shape(starts, 1)
    rewriter.facts.require_equal(count, shape[0], "write_indices has size {}, not {}")
    if mode == "linear":
        # A look-up in the valid starts, so that a write past either end is an error as before.
        valid = capacity - rows + 1
        outside = build.op("Where", build.op("Less", starts, 0), valid, starts)
        starts = build.op("Gather", build.count(valid), outside)
    source = build.op("Sub", build.count(capacity), build.unsqueeze(starts, 1))
    if mode == "circular":
        source = build.op("Mod", source, capacity)
    nearest = build.op("Min", build.op("Max", source, 0), rows - 1)
    is_written = build.spread_rows(build.op("Equal", source, nearest), axis, len(shape))
    written = build.take_rows(update, nearest, axis)
    rewriter.replace(node.outputs[0], build.op("Where", is_written, written, cache))
    return "expanded into ordinary operators"
