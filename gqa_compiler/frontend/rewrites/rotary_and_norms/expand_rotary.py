"""Spells out the RotaryEmbedding nodes that no attention absorbed, in ordinary operators."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.frontend.rewrites.rotary_and_norms.rotary import ROTARY_OPERATORS, read_rotary


def expand_rotary(rewriter: Rewriter) -> None:
    rewriter.each(ROTARY_OPERATORS, lambda node: _expand(rewriter, node), "left alone")


def _expand(rewriter: Rewriter, node: ir.Node) -> str:
    build, rotary = rewriter.build, read_rotary(rewriter, node)
    merged = len(rewriter.tensors.shape(rotary.input)) == 3
    heads = build.split_heads(rotary.input, rotary.heads) if merged else rotary.input
    turned = 2 * rotary.pairs

    def per_token(table: ir.Value) -> ir.Value:
        rows = table if rotary.positions is None else build.op("Gather", table, rotary.positions)
        return build.unsqueeze(rows, 1, 3 + rotary.interleaved)

    # The two channels of a pair get an axis of their own.
    axis, pairs = (4, [rotary.pairs, 2]) if rotary.interleaved else (3, [2, rotary.pairs])
    paired = build.op("Reshape", build.cut(heads, 3, 0, turned), [0, 0, 0, *pairs])
    x, y = (build.cut(paired, axis, k, k + 1) for k in range(2))
    cos, sin = per_token(rotary.cos), per_token(rotary.sin)
    real = build.op("Sub", build.op("Mul", x, cos), build.op("Mul", y, sin))
    imaginary = build.op("Add", build.op("Mul", x, sin), build.op("Mul", y, cos))
    result = build.op("Reshape", build.op("Concat", real, imaginary, axis=axis), [0, 0, 0, turned])
    if turned < rotary.head_size:
        result = build.op("Concat", result, build.cut(heads, 3, turned, rotary.head_size), axis=3)
    rewriter.replace(node.outputs[0], build.merge_heads(result) if merged else result)
    return "expanded into ordinary operators"
