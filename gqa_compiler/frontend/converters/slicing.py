"""Operators that take a part of a tensor."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.ir.extents import (
    dtype_of,
    expression,
    product,
    shape_of,
)
from gqa_compiler.ir.sizes.rules import Stride, lengths, pad_widths, slice_strides, split_strides
from gqa_compiler.support.errors import GqaError


@converts("Slice")
def _slice(context: Context, node: ir.Node) -> Value:
    return _strided(context, context.tensor(node, 0), slice_strides(context.tensors, node))


@converts("Split")
def _split(context: Context, node: ir.Node) -> list[Value]:
    data = context.tensor(node, 0)
    return [_strided(context, data, strides) for strides in split_strides(context.tensors, node)]


def _strided(context: Context, data: Expr, strides: list[Stride]) -> Expr:
    starts = context.extents((stride.start for stride in strides), "its limits")

    def element(source: te.Tensor, *index: Expr) -> Expr:
        parts = zip(index, starts, strides, strict=True)
        return source(*(start + i * expression(stride.step) for i, start, stride in parts))

    return context.compute(context.extents(lengths(strides), "its limits"), element, data)


@converts("Trilu")
def _trilu(context: Context, node: ir.Node) -> Value:
    data, is_upper = context.tensor(node, 0), node.attributes.get_int("upper", 1)
    offset = context.tensor(node, 1)
    offset = context.materialized(np.zeros((), np.int64)) if offset is None else offset
    context.require_equal(product(shape_of(offset)), 1, "k has {} elements, not {}")

    def element(source: te.Tensor, diagonal: te.Tensor, *index: Expr) -> Expr:
        above = index[-1] - index[-2]
        kept = above >= diagonal() if is_upper else above <= diagonal()
        return tirx.Select(kept, source(*index), tirx.const(0, dtype_of(data)))

    return context.compute(shape_of(data), element, data, context.view(offset, []))


@converts("Pad")
def _pad(context: Context, node: ir.Node) -> Value:
    if node.attributes.get_string("mode", "constant") != "constant":
        raise GqaError("only the constant mode is supported")
    data, fill = context.tensor(node, 0), context.tensor(node, 2)
    fill = context.materialized(np.zeros((), dtype_of(data))) if fill is None else fill
    context.require_equal(product(shape_of(fill)), 1, "the value has {} elements, not {}")
    shape = context.output_shape(node)
    before = context.extents(first for first, _ in pad_widths(context.tensors, node))

    def element(source: te.Tensor, value: te.Tensor, *index: Expr) -> Expr:
        inner = [i - first for i, first in zip(index, before, strict=True)]
        inside = (tirx.all(i >= 0, i < size) for i, size in zip(inner, source.shape, strict=True))
        return tirx.if_then_else(tirx.all(tirx.const(True), *inside), source(*inner), value())

    return context.compute(shape, element, data, context.view(fill, []))
