"""Finds a per-head operation in front of an attention input, and takes it out of the path."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from gqa_compiler.rewrites.analysis.facts import Case
from gqa_compiler.rewrites.analysis.nodes import made_by, static
from gqa_compiler.rewrites.analysis.polynomial import Dims, Poly
from gqa_compiler.rewrites.analysis.views import comes_from, lineage, original
from gqa_compiler.rewrites.rewriter import Rewriter

Token = tuple[Poly, Poly, Poly, Poly]  # batch entry, head, row, channel


def head_size(rewriter: Rewriter, attention: ir.Node) -> int:
    """For an attention node whose query is not packed."""
    width = static(rewriter.tensors.shape(attention.inputs[0], 3)[2], "the hidden size")
    return width // max(attention.attributes.get_int("num_heads", 1), 1)


def computed_by(rewriter: Rewriter, value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node whose first output becomes `value` by moves alone."""
    source = value and lineage(rewriter.tensors, value)[-1]
    node = made_by(source, *operators)
    return node if node and source is node.outputs[0] else None


def lands_as(
    rewriter: Rewriter,
    value: ir.Value,
    source: ir.Value,
    size: int,
    test: Callable[[Case, Token, Dims], bool],
) -> bool:
    """Tests where in `source` each element of a [batch, rows, heads * size] value comes from."""

    def by_head(case: Case, index: Dims, found: Dims) -> bool:
        head, channel = case.divmod(index[2], Poly.of(size))
        return test(case, (index[0], head, index[1], channel), found)

    return comes_from(rewriter.tensors, value, source, by_head)


def moved_alike(rewriter: Rewriter, value: ir.Value, source: ir.Value, other: ir.Value) -> ir.Value:
    """Moves `other` in the way that `source`, which has its shape, is moved to make `value`."""
    if value is source:
        return other
    node = value.producer()
    assert node is not None and source in lineage(rewriter.tensors, value)
    inputs = [
        entry
        and (
            moved_alike(rewriter, entry, source, other)
            if source in lineage(rewriter.tensors, entry)
            else entry
        )
        for entry in node.inputs
    ]
    copy = rewriter.build.node(node.op_type, inputs, len(node.outputs), **node.attributes)
    return original(rewriter.tensors, copy.outputs[value.index() or 0])
