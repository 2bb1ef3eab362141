"""Moves the RMS norm of each query and key head into GroupQueryAttention."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.rewrites.absorb import Token, computed_by, head_size, lands_as, moved_alike
from gqa_compiler.rewrites.analysis.facts import Case, Unproven
from gqa_compiler.rewrites.analysis.nodes import operand, optional
from gqa_compiler.rewrites.analysis.polynomial import Dims, Poly
from gqa_compiler.rewrites.call import SLOT
from gqa_compiler.rewrites.rewriter import GQA, Rewriter, set_inputs

NORM_OPERATORS = ("RMSNormalization", "SimplifiedLayerNormalization")


def fold_norm(rewriter: Rewriter) -> None:
    rewriter.each([GQA], lambda node: _fold(rewriter, node), "Q/K norm stays outside")


def _fold(rewriter: Rewriter, attention: ir.Node) -> str | None:
    tensors = rewriter.tensors
    norms = [
        n for k in range(2) if (n := computed_by(rewriter, optional(attention, k), *NORM_OPERATORS))
    ]
    if len(norms) < 2 or optional(attention, SLOT["q_norm_weight"]) is not None:
        return None
    size = head_size(rewriter, attention)

    def keeps_channels(case: Case, token: Token, found: Dims) -> bool:
        """A head is one normalised row, in order."""
        channel = token[3]
        own = channel.symbols - token[1].symbols
        return case.equal(found[-1:], [channel]) and not any(at.symbols & own for at in found[:-1])

    inputs: dict[int, ir.Value | None] = {}
    for slot, (side, norm) in enumerate(zip("qk", norms, strict=True)):
        value, source, weight = operand(attention, slot), operand(norm, 0), operand(norm, 1)
        shape, epsilon = tensors.shape(source), norm.attributes.get_float("epsilon", 1e-5)
        if not (
            norm.attributes.get_int("axis", -1) in (-1, len(shape) - 1)
            and shape[-1:] == tensors.shape(weight) == (Poly.of(size),)
            and lands_as(rewriter, value, norm.outputs[0], size, keeps_channels)
        ):
            raise Unproven("it does not normalise each head by itself")
        if not tensors.dtype(source) == tensors.dtype(weight) == tensors.dtype(value):
            raise Unproven("it changes the type")
        if not epsilon > 0:
            raise Unproven(f"its epsilon is {epsilon}")
        inputs[slot] = moved_alike(rewriter, value, norm.outputs[0], source)
        inputs[SLOT[f"{side}_norm_weight"]] = weight
    set_inputs(attention, inputs)
    for side, norm in zip("qk", norms, strict=True):
        name = f"{side}_norm_epsilon"
        attention.attributes[name] = ir.AttrFloat32(
            name, norm.attributes.get_float("epsilon", 1e-5)
        )
    return "Q/K norm folded in"
