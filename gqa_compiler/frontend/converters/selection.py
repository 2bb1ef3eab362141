"""TopK, ScatterElements and NonZero, at the small sizes that routers and rotary tables have."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.gather import checked_indices
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import Extent, expression, shape_of, truth
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import GqaError

MAX_CHOICES = 2048  # along the axis, since each element is compared with all of them


def _short_axis(node: ir.Node, shape: list[Extent], default: int) -> tuple[int, int]:
    given = node.attributes.get_int("axis", default)
    axis = axis_of(given, len(shape))
    if not isinstance(size := shape[axis], int) or size > MAX_CHOICES:
        raise GqaError(f"its axis must be static, with at most {MAX_CHOICES} elements")
    return axis, size


def _at(index: tuple[Expr, ...], axis: int, position: Expr) -> tuple[Expr, ...]:
    return (*index[:axis], position, *index[axis + 1 :])


def _reduced(context: Context, shape: list[Extent], element: Callable[..., Expr], x: Expr) -> Expr:
    def result(source: te.Tensor, sizes: list[Expr]) -> te.Tensor:
        return te.compute(sizes, lambda *index: element(source, *index))

    return context.builder.emit_te(result, x, [expression(size) for size in shape])


def _exceeds(a: Expr, b: Expr) -> Expr:
    """As in ONNX Runtime, a NaN is the largest."""
    if "float" not in str(a.ty.dtype):
        return a > b
    return tirx.any(a > b, tirx.all(tirx.isnan(a), tirx.Not(tirx.isnan(b))))


@converts("TopK")
def _top(context: Context, node: ir.Node) -> list[Value]:
    data, given = context.tensor(node, 0), context.constant(node, 1)
    if given is not None and given.size != 1:
        raise GqaError("k must be one number")
    count = node.attributes.get_int("k", 0) if given is None else int(given.item())
    (axis, size), largest = (
        _short_axis(node, shape_of(data), -1),
        node.attributes.get_int("largest", 1),
    )
    if not 0 <= count <= size:
        raise GqaError(f"k={count} is outside 0 to {size}")
    shape = [count if i == axis else n for i, n in enumerate(shape_of(data))]

    def rank(x: te.Tensor, *index: Expr) -> Expr:
        other = te.reduce_axis((0, expression(size)))
        own, rival = x(*index), x(*_at(index, axis, other.var))
        first, second = (rival, own) if largest else (own, rival)
        ahead = tirx.any(
            _exceeds(first, second),
            tirx.all(tirx.Not(_exceeds(second, first)), other.var < index[axis]),
        )
        return te.sum(ahead.astype("int32"), axis=other)

    def position(ranks: te.Tensor, *index: Expr) -> Expr:
        other = te.reduce_axis((0, expression(size)))
        found = truth(ranks(*_at(index, axis, other.var)) == index[axis].astype("int32"))
        return te.max(tirx.Select(found, other.var, expression(0)).astype("int32"), axis=other)

    def value(x: te.Tensor, picks: te.Tensor, *index: Expr) -> Expr:
        return x(*_at(index, axis, picks(*index)))

    ranks = _reduced(context, shape_of(data), rank, widened(context, data))
    picks = cast(context, _reduced(context, shape, position, ranks), "int64")
    return [context.compute(shape, value, data, picks), picks]


@converts("ScatterElements")
def _scatter(context: Context, node: ir.Node) -> Value:
    if (reduction := node.attributes.get_string("reduction", "none")) != "none":
        raise GqaError(f"the reduction {reduction!r} is not supported")
    data, indices = context.tensor(node, 0), context.tensor(node, 1)
    shape, given = shape_of(data), shape_of(indices)
    updates = context.conform(context.tensor(node, 2), given, "updates")
    if len(shape) != len(given):
        raise GqaError(f"the indices have rank {len(given)}, not {len(shape)}")
    axis, count = _short_axis(node, given, 0)
    others = [i for i in range(len(shape)) if i != axis]
    for i in others:
        message = "the indices have size {} on an axis where the data have {}"
        context.require_at_most(given[i], shape[i], message)
    if not count:
        return data

    def writer(picks: te.Tensor, *index: Expr) -> Expr:
        """The last update that goes here, or -1."""
        other = te.reduce_axis((0, expression(count)))
        inside = tirx.all(tirx.const(True), *(index[i] < picks.shape[i] for i in others))
        target = tirx.if_then_else(inside, picks(*_at(index, axis, other.var)), expression(-1))
        last = tirx.Select(truth(target == index[axis]), other.var, expression(-1))
        return te.max(last.astype("int32"), axis=other)

    def element(old: te.Tensor, new: te.Tensor, writers: te.Tensor, *index: Expr) -> Expr:
        last = writers(*index).astype("int64")
        return tirx.if_then_else(last >= 0, new(*_at(index, axis, last)), old(*index))

    writers = _reduced(context, shape, writer, checked_indices(context, indices, shape[axis]))
    return context.compute(shape, element, data, updates, writers)


@converts("NonZero")
def _non_zero(context: Context, node: ir.Node) -> Value:
    """A constant input was folded before this, as in PyTorch's repeat_interleave."""
    raise GqaError("its input must be a constant, or its shape would depend on data")
