"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Sizes, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import MAX_SIZE, dtype_of, expression, product, shape_of
from gqa_compiler.ir.sizes.polynomial import ONE
from gqa_compiler.ir.sizes.rules import axis_of, listed_axes
from gqa_compiler.support.errors import GqaError

_CHUNK = 32  # elements of a running sum


def reduced_axes(context: Context, node: ir.Node) -> list[int]:
    axes, rank = listed_axes(context.tensors, node, 1), len(shape_of(context.tensor(node, 0)))
    if not axes:
        return [] if node.attributes.get_int("noop_with_empty_axes") else list(range(rank))
    return sorted({axis_of(axis, rank) for axis in axes})


@converts("ReduceSum", "ReduceMean")
def _sum(context: Context, node: ir.Node) -> Value:
    data, axes = context.tensor(node, 0), reduced_axes(context, node)
    if not axes:
        return data
    keeps = bool(node.attributes.get_int("keepdims", 1))
    if node.op_type == "ReduceSum":
        result = context.emit(relax.op.sum(widened(context, data), axes, keeps))
    else:
        result = mean(context, widened(context, data), axes, keeps)
    return cast(context, result, dtype_of(data))


def mean(context: Context, data: Expr, axes: list[int], keeps_axes: bool) -> Expr:
    """As in ONNX Runtime, the mean of nothing is 0."""
    op, dtype, shape = relax.op, dtype_of(data), shape_of(data)
    (elements,) = context.sizes(product(shape[axis] for axis in axes))
    size = Sizes(np.array(context.facts.maximum(elements, ONE)), "int64").simplest()
    if "float" in dtype:
        count = cast(context, context.materialized(size), dtype)
        return context.emit(op.divide(op.sum(data, axes, keeps_axes), count))
    # Each element is divided first, so that no sum overflows.
    wide = "uint64" if dtype.startswith("u") else "int64"
    data, count = (cast(context, x, wide) for x in (data, context.materialized(size)))
    whole, rest = (
        context.emit(op.sum(part(data, count), axes, keeps_axes)) for part in (op.divide, op.mod)
    )
    whole = context.emit(op.add(whole, op.divide(rest, count)))
    if wide == "uint64":
        return whole

    def towards_zero(wholes: te.Tensor, rests: te.Tensor, *index: Expr) -> Expr:
        x, left = wholes(*index), rests(*index)
        return x + tirx.all(x < 0, left > 0).astype(wide) - tirx.all(x > 0, left < 0).astype(wide)

    return context.compute(shape_of(whole), towards_zero, whole, context.emit(op.mod(rest, count)))


def _folded(
    context: Context, data: Expr, axes: list[int], combine: Callable[..., Expr], start: Expr
) -> Expr:
    """Leaves the axes in, with a size of 1."""
    if not axes:
        return data
    shape, reducer = shape_of(data), te.comm_reducer(lambda a, b: combine(a, b), lambda _: start)

    def folded(x: te.Tensor) -> te.Tensor:
        across = {axis: te.reduce_axis((0, x.shape[axis]), f"k{axis}") for axis in axes}

        def element(*kept: Expr) -> Expr:
            rest = iter(kept)
            index = [across[axis] if axis in across else next(rest) for axis in range(len(shape))]
            return reducer(x(*index), axis=list(across.values()))

        return te.compute([n for axis, n in enumerate(x.shape) if axis not in across], element)

    result = context.builder.emit_te(folded, data)
    return context.view(result, [1 if axis in axes else n for axis, n in enumerate(shape)])


def with_kept_axes(context: Context, node: ir.Node, result: Expr, axes: list[int]) -> Expr:
    """Drops the reduced axes unless the node keeps them."""
    if node.attributes.get_int("keepdims", 1):
        return result
    return context.view(result, [n for axis, n in enumerate(shape_of(result)) if axis not in axes])


def extreme(context: Context, data: Expr, axes: list[int], *, largest: bool) -> Expr:
    """TVM's own start from the largest finite number, so they never give an infinity."""
    is_bool = dtype_of(data) == "bool"
    source = cast(context, data, "uint8") if is_bool else data
    if "float" in (dtype := dtype_of(source)):
        start = tirx.const(-math.inf if largest else math.inf, dtype)
    elif is_bool:
        start = tirx.const(int(not largest), dtype)
    else:
        start = tirx.min_value(dtype) if largest else tirx.max_value(dtype)
    return _folded(context, source, axes, tirx.Max if largest else tirx.Min, start)


@converts("ReduceMax", "ReduceMin", "ReduceProd")
def _extreme_or_product(context: Context, node: ir.Node) -> Value:
    data, axes = context.tensor(node, 0), reduced_axes(context, node)
    if not axes:
        return data
    source = widened(context, data)
    if node.op_type == "ReduceProd":
        result = _folded(context, source, axes, tirx.Mul, tirx.const(1, dtype_of(source)))
    else:
        result = extreme(context, source, axes, largest=node.op_type == "ReduceMax")
    return with_kept_axes(context, node, cast(context, result, dtype_of(data)), axes)


@converts("ArgMax", "ArgMin")
def _position_of_extreme(context: Context, node: ir.Node) -> Value:
    """As in NumPy, a NaN is both the largest and the smallest."""
    data = widened(context, context.tensor(node, 0))
    shape, axis = shape_of(data), normalized_axis(node, data, 0)
    context.require_at_most(1, shape[axis], "its axis needs at least {} element, and has {}")
    takes_last = bool(node.attributes.get_int("select_last_index", 0))

    def candidate(source: te.Tensor, best: te.Tensor, *index: Expr) -> Expr:
        x, position = source(*index), index[axis].astype("int32")
        is_best = tirx.EQ(x, best(*index[:axis], 0, *index[axis + 1 :]))
        is_best = tirx.any(is_best, tirx.isnan(x)) if "float" in dtype_of(data) else is_best
        return tirx.Select(is_best, position, tirx.const(0 if takes_last else MAX_SIZE, "int32"))

    best = extreme(context, data, [axis], largest=node.op_type == "ArgMax")
    candidates = context.compute(shape, candidate, data, best)
    result = cast(context, extreme(context, candidates, [axis], largest=takes_last), "int64")
    return with_kept_axes(context, node, result, [axis])


def normalized_axis(node: ir.Node, data: Expr, default: int) -> int:
    return axis_of(node.attributes.get_int("axis", default), len(shape_of(data)))


def along_softmax_axis(
    context: Context, node: ir.Node, operation: Callable[[Expr, int], Expr]
) -> Expr:
    data = context.tensor(node, 0)
    shape, source = shape_of(data), widened(context, data)
    axis = normalized_axis(node, data, -1 if context.opset >= 13 else 1)
    if context.opset < 13:  # It then covered all the axes from this one on.
        source = context.view(source, [*shape[:axis], product(shape[axis:])])
    result = context.emit(operation(source, axis))
    return context.view(cast(context, result, dtype_of(data)), shape)


@converts("Softmax")
def _softmax(context: Context, node: ir.Node) -> Value:
    return along_softmax_axis(context, node, relax.op.nn.softmax)


@converts("CumSum")
def _running_sum(context: Context, node: ir.Node) -> Value:
    """Sums whole chunks first, so that no element waits for the one before it."""
    data, given = context.tensor(node, 0), context.constant(node, 1)
    if given is None or given.size != 1:
        raise GqaError("its axis must be one number")
    axis = axis_of(given.item(), len(shape_of(data)))
    exclusive, reverse = (node.attributes.get_int(n, 0) != 0 for n in ("exclusive", "reverse"))

    def running_sum(x: te.Tensor) -> te.Tensor:
        length, zero = x.shape[axis], tirx.const(0, str(x.dtype))
        chunks = tirx.ceildiv(length, expression(_CHUNK))

        def at(index: Sequence[Expr], position: Expr) -> list[Expr]:
            return [*index[:axis], position, *index[axis + 1 :]]

        def step(position: Expr) -> Expr:
            return length - 1 - position if reverse else position

        def in_chunk(index: Sequence[Expr], chunk: Expr, end: Expr) -> Expr:
            k = te.reduce_axis((0, expression(_CHUNK)))
            position = chunk * _CHUNK + k
            value = tirx.if_then_else(position < end, x(*at(index, step(position))), zero)
            return te.sum(value, axis=k)

        def before_chunk(*index: Expr) -> Expr:
            k = te.reduce_axis((0, chunks))
            return te.sum(tirx.Select(k.var < index[axis], totals(*at(index, k)), zero), axis=k)

        def own_chunk(*index: Expr) -> Expr:
            position = step(index[axis])
            return in_chunk(index, position // _CHUNK, position + int(not exclusive))

        totals = te.compute(at(list(x.shape), chunks), lambda *i: in_chunk(i, i[axis], length))
        earlier, own = te.compute(totals.shape, before_chunk), te.compute(x.shape, own_chunk)
        return te.compute(x.shape, lambda *i: earlier(*at(i, step(i[axis]) // _CHUNK)) + own(*i))

    result = context.builder.emit_te(running_sum, widened(context, data))
    return cast(context, result, dtype_of(data))
