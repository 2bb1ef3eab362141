"""Operators that take a part of a tensor."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import wired
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.conversion.sizes import sizes_of
from gqa_compiler.frontend.converters.reshaping import axes_of, step_count
from gqa_compiler.ir.shapes import (
    MAX_SIZE,
    Size,
    dtype_of,
    expression,
    product,
    shape_of,
    simplified,
)
from gqa_compiler.support.errors import GqaError


@converts("Slice")
def _slice(context: Context, node: ir.Node) -> Value:
    if wired(node.inputs, 1) is None:
        raise GqaError("its limits must be inputs, as they are from opset 10 on")
    data = context.tensor(node, 0)
    shape = shape_of(data)
    starts, stops = (sizes_of(context, node, i, "its limits") for i in (1, 2))
    axes = axes_of(context, node, 3) or range(len(starts))
    steps = context.constant(node, 4)
    origin: list[tuple[Size, int]] = [(0, 1)] * len(shape)
    for i, axis in enumerate(axes):
        step, size = 1 if steps is None else int(steps[i]), expression(shape[axis])
        if step == 0:
            raise GqaError("a step is zero")
        last = size if step > 0 else size - 1
        start = expression(context.named(_position(starts[i], size, 0, last)))
        stop = expression(context.named(_position(stops[i], size, 0 if step > 0 else -1, last)))
        shape[axis] = context.named(step_count(start, stop, step))
        origin[axis] = simplified(start), step
    return _window(context, data, shape, origin)


def _window(
    context: Context, data: Expr, shape: list[Size], origin: list[tuple[Size, int]]
) -> Expr:
    """origin holds each axis's start and step."""

    def element(source: te.Tensor, *index: Expr) -> Expr:
        return source(
            *(start + i * expression(step) for i, (start, step) in zip(index, origin, strict=True))
        )

    return context.compute(shape, element, data)


def _position(index: Size, size: Expr, lowest: int, highest: Expr) -> Expr:
    at = expression(max(-MAX_SIZE - 1, min(index, MAX_SIZE)) if isinstance(index, int) else index)
    return tirx.min(tirx.max(tirx.Select(at < 0, at + size, at), lowest), highest)


@converts("Split")
def _split(context: Context, node: ir.Node) -> list[Value]:
    data, parts = context.tensor(node, 0), len(node.outputs)
    shape = shape_of(data)
    axis = np.lib.array_utils.normalize_axis_index(node.attributes.get_int("axis", 0), len(shape))
    sizes: list[Size] = list(node.attributes.get_ints("split", []))
    if wired(node.inputs, 1) is not None:
        sizes = sizes_of(context, node, 1, "the sizes")
    if not sizes:
        each = simplified(tirx.ceildiv(expression(shape[axis]), expression(parts)))
        last = simplified(shape[axis] - each * (parts - 1)) if context.opset >= 18 else each
        sizes = [each] * (node.attributes.get_int("num_outputs", parts) - 1) + [last]
    if len(sizes) != parts:
        raise GqaError(f"it makes {len(sizes)} parts, but has {parts} outputs")
    context.require_equal(simplified(sum(sizes)), shape[axis], "the parts add up to {}, not {}")
    origin: list[tuple[Size, int]] = [(0, 1)] * len(shape)
    results: list[Value] = []
    for size in sizes:
        context.refuse(expression(size) < 0, "the size {} is negative", size)
        shape[axis] = size
        results.append(_window(context, data, shape, origin))
        origin[axis] = simplified(origin[axis][0] + size), 1
    return results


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
    if wired(node.inputs, 1) is None:
        raise GqaError("its pads must be an input, as they are from opset 11 on")
    data, fill = context.tensor(node, 0), context.tensor(node, 2)
    fill = context.materialized(np.zeros((), dtype_of(data))) if fill is None else fill
    context.require_equal(product(shape_of(fill)), 1, "the value has {} elements, not {}")
    shape, pads = shape_of(data), sizes_of(context, node, 1, "its pads")
    axes, before = axes_of(context, node, 3) or range(len(shape)), [expression(0)] * len(shape)
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis] = expression(first)
        shape[axis] = simplified(before[axis] + shape[axis] + last)
        context.refuse(expression(shape[axis]) < 0, "the size {} is negative", shape[axis])

    def element(source: te.Tensor, value: te.Tensor, *index: Expr) -> Expr:
        inner = [i - first for i, first in zip(index, before, strict=True)]
        inside = (tirx.all(i >= 0, i < size) for i, size in zip(inner, source.shape, strict=True))
        return tirx.if_then_else(tirx.all(tirx.const(True), *inside), source(*inner), value())

    return context.compute(shape, element, data, context.view(fill, []))
