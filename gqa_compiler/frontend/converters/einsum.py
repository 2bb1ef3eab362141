"""Einsum, as one nest of loops."""

from __future__ import annotations

import functools
import operator
import re

import onnx_ir as ir
from tvm import te
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.reshaping import broadcast_shape, expanded
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import Extent, dtype_of, shape_of
from gqa_compiler.support.errors import GqaError

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

Label = str | int  # a letter, or an axis of the ellipsis counted from its end


def _labels(term: str, rank: int) -> list[Label]:
    if not (parts := _TERM.fullmatch(term)):
        raise GqaError(f"{term!r} is not a term of an equation")
    before, ellipsis, after = parts.groups()
    labels = [*before, *range(len(before + after) - rank if ellipsis else 0, 0), *after]
    if len(labels) != rank:
        raise GqaError(f"the term {term!r} does not fit a tensor of rank {rank}")
    return labels


def _parsed(equation: str, ranks: list[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each input's axes, and of the output's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(ranks):
        raise GqaError(f"the equation has {len(terms)} terms for {len(ranks)} inputs")
    inputs = list(map(_labels, terms, ranks))
    given = {label for labels in inputs for label in labels}
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    unnamed = sum(isinstance(label, int) for label in given) * ("..." in right)
    output = _labels(right, len(right.replace("...", "")) + unnamed)
    if len(given.intersection(output)) < len(output):
        raise GqaError(f"the output {right!r} repeats a label, or has one that no input has")
    return inputs, output


@converts("Einsum")
def _einsum(context: Context, node: ir.Node) -> Value:
    tensors = [context.tensor(node, i) for i in range(len(node.inputs))]
    equation = node.attributes["equation"].as_string()
    inputs, output = _parsed(equation, [len(shape_of(tensor)) for tensor in tensors])
    sizes: dict[Label, Extent] = {}
    for labels, tensor in zip(inputs, tensors, strict=True):
        for label, size in zip(labels, shape_of(tensor), strict=True):
            (sizes[label],) = broadcast_shape(context, [sizes.get(label, size)], [size])

    def contraction(*operands: te.Tensor) -> te.Tensor:
        pairs = list(zip(inputs, operands, strict=True))
        extents = {
            label: n for labels, x in pairs for label, n in zip(labels, x.shape, strict=True)
        }
        summed = {
            label: te.reduce_axis((0, n)) for label, n in extents.items() if label not in output
        }

        def element(*kept: Expr) -> Expr:
            index = summed | dict(zip(output, kept, strict=True))
            factors = (x(*(index[label] for label in labels)) for labels, x in pairs)
            term = functools.reduce(operator.mul, factors)
            return te.sum(term, axis=list(summed.values())) if summed else term

        return te.compute([extents[label] for label in output], element)

    operands = [
        expanded(context, widened(context, tensor), [sizes[label] for label in labels])
        for labels, tensor in zip(inputs, tensors, strict=True)
    ]
    return cast(context, context.builder.emit_te(contraction, *operands), dtype_of(tensors[0]))
