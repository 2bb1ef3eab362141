"""Operators that give data another shape. Their shape rules say which."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import INLINE_ELEMENTS, Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.ir.extents import (
    Extent,
    expression,
    provably_equal,
    shape_of,
)
from gqa_compiler.ir.sizes.rules import broadcast

_LONGEST_FOLDED_RANGE = 1024


@converts("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def _reshape(context: Context, node: ir.Node) -> Value:
    return context.view(context.tensor(node, 0), context.output_shape(node))


def broadcast_shape(context: Context, *shapes: Sequence[Extent]) -> list[Extent]:
    return context.extents(broadcast(context.facts, [context.sizes(*shape) for shape in shapes]))


def expanded(context: Context, data: Expr, shape: Sequence[Extent]) -> Expr:
    old, facts = shape_of(data), context.facts
    skipped = len(shape) - len(old)
    pairs = zip(context.sizes(*old), context.sizes(*shape)[skipped:], strict=True)
    is_whole = [facts.equal([have], [want]) for have, want in pairs]
    if all(is_whole) and not skipped:
        return context.view(data, shape)

    def element(source: te.Tensor, *index: Expr) -> Expr:
        return source(*(
            i if whole else tirx.min(i, expression(have) - 1)
            for i, have, whole in zip(index[skipped:], old, is_whole, strict=True)
        ))  # fmt: skip

    return context.compute(shape, element, data)


@converts("Expand")
def _expand(context: Context, node: ir.Node) -> Value:
    return expanded(context, context.tensor(node, 0), context.output_shape(node))


@converts("ConstantOfShape")
def _constant_of_shape(context: Context, node: ir.Node) -> Value:
    given, shape = node.attributes.get_tensor("value"), context.output_shape(node)
    fill = np.float32(0) if given is None else given.numpy().reshape(())
    if all(isinstance(size, int) for size in shape) and math.prod(shape) <= INLINE_ELEMENTS:
        return np.full(shape, fill)
    return expanded(context, context.materialized(np.asarray(fill)), shape)


@converts("Tile")
def _tile(context: Context, node: ir.Node) -> Value:
    def element(source: te.Tensor, *index: Expr) -> Expr:
        sizes = (1 if provably_equal(size, 0) else size for size in source.shape)
        return source(*(i % size for i, size in zip(index, sizes, strict=True)))

    return context.compute(context.output_shape(node), element, context.tensor(node, 0))


@converts("Range")
def _range(context: Context, node: ir.Node) -> Value:
    start, step = context.value(node, 0), np.asarray(context.constant(node, 2)).item()
    (count,), dtype = context.output_shape(node), context.dtype(node, 0)
    wide = "float32" if dtype.endswith("float16") else dtype
    if not isinstance(start, np.ndarray):
        first = expression(*context.extents(context.sizes_in(node, 0, "its limits"))).astype(wide)
    elif isinstance(count, int) and count <= _LONGEST_FOLDED_RANGE:
        return np.asarray(np.arange(count, dtype=wide) * step + start.item()).astype(dtype)
    else:
        first = tirx.const(start.item(), wide)
    stride = tirx.const(step, wide)
    return context.compute([count], lambda i: (first + i.astype(wide) * stride).astype(dtype))
