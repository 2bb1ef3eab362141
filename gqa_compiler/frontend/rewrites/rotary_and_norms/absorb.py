"""Takes a per-head operation out of the path to an attention input."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.frontend.rewrites.analysis.views import lineage, original, trace
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.support.errors import Unproven

Token = tuple[Poly, Poly, Poly, Poly]  # batch entry, head, row, channel


def head_size(rewriter: Rewriter, attention: ir.Node) -> int:
    """For an attention node whose query is not packed."""
    width = static(rewriter.tensors.shape(attention.inputs[0], 3)[2], "the hidden size")
    heads = attention.attributes.get_int("num_heads", 0)
    if not 0 < heads <= width or width % heads:
        raise Unproven(f"the hidden size is not a multiple of {heads} heads")
    return width // heads


def without(
    rewriter: Rewriter,
    value: ir.Value,
    operation: tuple[ir.Value, ir.Value],
    size: int,
    test: Callable[[Case, Token, Dims | None], bool],
) -> ir.Value:
    """What a [batch, rows, heads * size] value would be if the operation were skipped.

    `operation` is its input and output. `test` sees where in the output each element of the
    value comes from, or None if it comes from elsewhere, and must accept all.
    """
    tensors, (before, after) = rewriter.tensors, operation
    batch, rows, width = tensors.shape(value, 3)
    if not rewriter.facts.equal(tensors.shape(before), tensors.shape(after)):
        raise Unproven("it changes the shape")
    skipping = _moved_alike(rewriter, value, after, before)

    def check(case: Case, index: Dims) -> bool:
        entry, head, row, channel = index
        at = (entry, row, head * size + channel)
        found = trace(tensors, case, (value, at), after)
        if found is not None and trace(tensors, case, (skipping, at), before) != found:
            return False
        return test(case, (entry, head, row, channel), found)

    heads = Poly.of(static(width) // size)
    if not holds_at_every_index(rewriter.facts, (batch, heads, rows, Poly.of(size)), check):
        raise Unproven("heads or channels are rearranged after it")
    return original(tensors, skipping)


def _moved_alike(
    rewriter: Rewriter, value: ir.Value, source: ir.Value, other: ir.Value
) -> ir.Value:
    """Moves `other` in the way that `source` is moved to make `value`."""
    if value is source:
        return other
    node = value.producer()
    if node is None or source not in lineage(rewriter.tensors, value):
        return value
    inputs = [entry and _moved_alike(rewriter, entry, source, other) for entry in node.inputs]
    copy = rewriter.build.node(node.op_type, inputs, len(node.outputs), dict(node.attributes))
    return copy.outputs[value.index() or 0]
