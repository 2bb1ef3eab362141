"""Finds the key and value heads that a graph repeats to match its query heads."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.attention.spec import MAX_HEADS
from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.frontend.rewrites.analysis.views import comes_from, lineage
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.rules import static


def without_repeats(rewriter: Rewriter, key: ir.Value, value: ir.Value) -> list[ir.Value]:
    """Key and value with the fewest heads from which grouping gives the same attention."""
    keys, values = _sources(rewriter, key), _sources(rewriter, value)
    heads = min(keys.keys() & values.keys())
    return [keys[heads], values[heads]]


def _sources(rewriter: Rewriter, repeated: ir.Value) -> dict[int, ir.Value]:
    """For each number of heads, the earliest [batch, heads, rows, size] that is repeated."""
    tensors, build = rewriter.tensors, rewriter.build
    batch, all_heads, rows, size = tensors.shape(repeated, 4)
    found = {static(all_heads): repeated}
    for source in lineage(tensors, repeated)[1:]:
        shape = tensors.known(source)[1] or ()
        counts = range(1, min(static(all_heads), MAX_HEADS) + 1)
        for heads in (n for n in counts if static(all_heads) % n == 0):
            count = Poly.of(heads)
            if rewriter.facts.equal(shape, (batch, count, rows, size)):
                candidate = source
            elif rewriter.facts.equal(shape, (batch, rows, count, size)):
                candidate = build.swap(source)
            elif rewriter.facts.equal(shape, (batch, rows, count * size)):
                candidate = build.split_heads(source, heads)
            else:
                continue
            if _repeats(rewriter, repeated, source, candidate):
                found[heads] = candidate
    return found


def _repeats(rewriter: Rewriter, repeated: ir.Value, source: ir.Value, heads: ir.Value) -> bool:
    """`heads` is `source` in the usual layout. Each head must serve consecutive query heads."""
    tensors = rewriter.tensors
    group = static(tensors.shape(repeated)[1]) // static(tensors.shape(heads)[1])

    def is_grouped(case: Case, index: Dims, found: Dims) -> bool:
        batch, head, row, channel = index
        shared = case.divmod(head, Poly.of(group))[0]
        if heads is source:
            return case.equal(found, (batch, shared, row, channel))
        if len(found) == 4:
            return case.equal(found, (batch, row, shared, channel))
        return case.equal(found, (batch, row, shared * tensors.shape(heads)[3] + channel))

    return comes_from(tensors, repeated, source, is_grouped)
