"""Moves the RMS norm of each query and key head into GroupQueryAttention."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.frontend.rewrites.analysis.views import lineage
from gqa_compiler.frontend.rewrites.editing.rewriter import SLOT, Rewriter, set_inputs
from gqa_compiler.frontend.rewrites.rotary_and_norms.absorb import Token, head_size, without
from gqa_compiler.frontend.rewrites.rotary_and_norms.rms_norm import Norm, read_norm
from gqa_compiler.ir.onnx_nodes import GQA, operand, optional
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.support.errors import Unproven


def fold_norm(rewriter: Rewriter) -> None:
    rewriter.each([GQA], lambda node: _fold(rewriter, node), "Q/K norm stays outside")


def _fold(rewriter: Rewriter, attention: ir.Node) -> str | None:
    tensors = rewriter.tensors
    if optional(attention, 1) is None or optional(attention, SLOT["q_norm_weight"]) is not None:
        return None
    query, key = (read_norm(tensors, lineage(tensors, operand(attention, k))[-1]) for k in range(2))
    if query is None or key is None:
        return None
    size, inputs = head_size(rewriter, attention), dict[int, ir.Value | None]()
    for slot, (side, norm) in enumerate([("q", query), ("k", key)]):
        inputs[slot] = _before(rewriter, operand(attention, slot), norm, size)
        inputs[SLOT[f"{side}_norm_weight"]] = norm.weight
    set_inputs(attention, inputs)
    for name, norm in [("q_norm_epsilon", query), ("k_norm_epsilon", key)]:
        attention.attributes[name] = ir.AttrFloat32(name, norm.epsilon)
    return "Q/K norm folded in"


def _before(rewriter: Rewriter, value: ir.Value, norm: Norm, size: int) -> ir.Value:
    tensors = rewriter.tensors

    def keeps_channels(case: Case, token: Token, found: Dims | None) -> bool:
        """A head is one normalised row, in order."""
        channel = token[3]
        return (
            found is not None
            and case.equal(found[-1:], [channel])
            and all(at.symbols.isdisjoint(channel.symbols) for at in found[:-1])
        )

    if not tensors.dtype(norm.input) == tensors.dtype(norm.weight) == tensors.dtype(value):
        raise Unproven("its input, weight and output differ in type")
    if not norm.epsilon > 0:
        raise Unproven(f"its epsilon is {norm.epsilon}")
    if not tensors.shape(norm.input)[-1:] == tensors.shape(norm.weight) == (Poly.of(size),):
        raise Unproven("it does not normalise each head by itself")
    return without(rewriter, value, (norm.input, norm.output), size, keeps_channels)
