"""Feeds GroupQueryAttention the tensor that its query, key and value are split from."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.frontend.rewrites.analysis.views import comes_from, lineage
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter, set_inputs
from gqa_compiler.frontend.rewrites.rotary_and_norms.absorb import head_size
from gqa_compiler.ir.onnx_nodes import GQA, operand, optional
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.support.errors import Unproven


def pack_inputs(rewriter: Rewriter) -> None:
    rewriter.each([GQA], lambda node: _pack(rewriter, node), "inputs not packed")


def _pack(rewriter: Rewriter, attention: ir.Node) -> str | None:
    if optional(attention, 1) is None:
        return None
    parts = [operand(attention, k) for k in range(3)]
    if not _common_sources(rewriter, parts):
        return None
    size, counts = head_size(rewriter, attention), ("num_heads", "kv_num_heads", "kv_num_heads")
    widths = [attention.attributes.get_int(name, 0) * size for name in counts]
    if (packed := packed_source(rewriter, parts, widths)) is None:
        raise Unproven("they do not lie side by side")
    set_inputs(attention, {0: packed, 1: None, 2: None})
    return "reads Q, K and V as one tensor"


def _common_sources(rewriter: Rewriter, parts: list[ir.Value]) -> list[ir.Value]:
    query, key, value = (lineage(rewriter.tensors, part) for part in parts)
    return [source for source in query if source in key and source in value]


def packed_source(rewriter: Rewriter, parts: list[ir.Value], widths: list[int]) -> ir.Value | None:
    """The [batch, rows, width] tensor in which a query, a key and a value lie side by side."""
    tensors, tokens = rewriter.tensors, rewriter.tensors.shape(parts[0], 3)[:2]

    def holds_part(packed: ir.Value, k: int) -> bool:
        def is_shifted(case: Case, index: Dims, found: Dims) -> bool:
            return case.equal(found, (*index[:2], index[2] + sum(widths[:k])))

        is_whole = rewriter.facts.equal(tensors.shape(parts[k]), (*tokens, Poly.of(widths[k])))
        return is_whole and comes_from(tensors, parts[k], packed, is_shifted)

    for packed in _common_sources(rewriter, parts):
        fits = rewriter.facts.equal(tensors.known(packed)[1] or (), (*tokens, Poly.of(sum(widths))))
        if fits and all(holds_part(packed, k) for k in range(3)):
            return packed
    return None
