"""Reads a rotation that is spelled out as `x * cos + rotate_half(x) * sin`."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.terms import Applied, Read, same_element
from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.frontend.rewrites.rotary_and_norms.rotary import Rotary
from gqa_compiler.ir.onnx_nodes import made_by, operand
from gqa_compiler.ir.sizes.polynomial import ONE, Dims, Poly
from gqa_compiler.ir.sizes.rules import static
from gqa_compiler.ir.sizes.tensors import Tensors


def read_spelled_rotary(rewriter: Rewriter, result: ir.Value) -> Rotary | None:
    tensors, build = rewriter.tensors, rewriter.build
    add, shape = made_by(result, "Add"), tensors.known(result)[1]
    products = [node for value in add.inputs if (node := made_by(value, "Mul"))] if add else []
    if len(products) < 2 or shape is None or len(shape) != 4:
        return None
    batch, heads, rows, size = shape
    if heads.constant is None or not size.constant or size.constant % 2:
        return None
    pairs = size.constant // 2

    def is_per_token(table: ir.Value) -> bool:
        shapes = [(entries, ONE, rows, size) for entries in (batch, ONE)]
        return any(rewriter.facts.equal(tensors.shape(table), other) for other in shapes)

    def orders(node: ir.Node) -> list[tuple[ir.Value, ...]]:
        return list(itertools.permutations([operand(node, 0), operand(node, 1)]))

    for direct, crossed in (products, products[::-1]):
        for (x, cos), (turned, sin) in itertools.product(orders(direct), orders(crossed)):
            if (
                all(rewriter.facts.equal(tensors.shape(v), shape) for v in (x, turned))
                and _is_quarter_turn(tensors, turned, original(tensors, x), pairs)
                and all(is_per_token(t) and _halves_agree(tensors, t, pairs) for t in (cos, sin))
            ):
                cos, sin = (
                    build.along("Squeeze", build.cut(t, 3, 0, pairs), 1) for t in (cos, sin)
                )
                return Rotary(x, result, static(heads), 2 * pairs, pairs, False, cos, sin, None)
    return None


def _partner(index: Dims, pairs: int) -> Dims:
    return (*index[:-1], index[-1] + pairs)


def _first_half(tensors: Tensors, value: ir.Value, pairs: int) -> Dims:
    return (*tensors.shape(value)[:-1], Poly.of(pairs))


def _is_quarter_turn(tensors: Tensors, turned: ir.Value, x: ir.Value, pairs: int) -> bool:
    """`turned` is `concat(-second half, first half)` of x."""

    def check(case: Case, index: Dims) -> bool:
        evaluator, partner = Evaluator(tensors, case, opaque=x), _partner(index, pairs)
        first, second = evaluator.element(turned, index), evaluator.element(turned, partner)
        return (
            isinstance(first, Applied)
            and first.node.op_type == "Neg"
            and same_element(case, first.arguments[0], Read(x, partner))
            and same_element(case, second, Read(x, index))
        )

    return holds_at_every_index(tensors.facts, _first_half(tensors, x, pairs), check)


def _halves_agree(tensors: Tensors, table: ir.Value, pairs: int) -> bool:
    def check(case: Case, index: Dims) -> bool:
        evaluator = Evaluator(tensors, case)
        first, second = (evaluator.element(table, at) for at in (index, _partner(index, pairs)))
        return same_element(case, first, second)

    return holds_at_every_index(tensors.facts, _first_half(tensors, table, pairs), check)
