"""Feeds GroupQueryAttention the tensor that its query, key and value are split from."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.frontend.rewrites.analysis.views import comes_from, lineage
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter, set_inputs
from gqa_compiler.frontend.rewrites.rotary_and_norms.absorb import head_size
from gqa_compiler.ir.onnx_nodes import GQA, operand, optional
from gqa_compiler.ir.sizes.polynomial import ZERO, Dims, Poly
from gqa_compiler.support.errors import Unproven


def pack_inputs(rewriter: Rewriter) -> None:
    rewriter.each([GQA], lambda node: _pack(rewriter, node), "inputs not packed")


def _pack(rewriter: Rewriter, attention: ir.Node) -> str | None:
    tensors = rewriter.tensors
    if optional(attention, 1) is None:
        return None
    parts = [operand(attention, k) for k in range(3)]
    query, key, value = (lineage(tensors, part) for part in parts)
    shared = [source for source in query if source in key and source in value]
    if not shared:
        return None
    size, tokens = head_size(rewriter, attention), tensors.shape(parts[0], 3)[:2]
    counts = ("num_heads", "kv_num_heads", "kv_num_heads")
    widths = [Poly.of(attention.attributes.get_int(name, 0) * size) for name in counts]

    def holds_part(packed: ir.Value, k: int) -> bool:
        def is_shifted(case: Case, index: Dims, found: Dims) -> bool:
            return case.equal(found, (*index[:2], sum(widths[:k], index[2])))

        is_whole = rewriter.facts.equal(tensors.shape(parts[k]), (*tokens, widths[k]))
        return is_whole and comes_from(tensors, parts[k], packed, is_shifted)

    for packed in shared:
        fits = rewriter.facts.equal(tensors.known(packed)[1] or (), (*tokens, sum(widths, ZERO)))
        if fits and all(holds_part(packed, k) for k in range(3)):
            set_inputs(attention, {0: packed, 1: None, 2: None})
            return "reads Q, K and V as one tensor"
    raise Unproven("they do not lie side by side")
