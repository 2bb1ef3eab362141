"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.context import Context, Value
from gqa_compiler.frontend.registry import converts
from gqa_compiler.frontend.reshaping import axes_of
from gqa_compiler.frontend.standard import cast, through_tvm, widened
from gqa_compiler.shapes import dtype_of, expression, product, shape_of

_CHUNK = 32  # elements of a running sum


@converts("ReduceSum", "ReduceMean")
def _sum(context: Context, node: ir.Node) -> Value:
    context.constant(node, 1)
    data = context.tensor(node, 0)
    (result,) = through_tvm(context, node, [widened(context, data), context.tensor(node, 1)])
    return cast(context, result, dtype_of(data))


@converts("ReduceMax", "ReduceMin")
def _extreme(context: Context, node: ir.Node) -> Value:
    """TVM's own start from the largest finite number, so they never give an infinity."""
    data, axes = context.tensor(node, 0), axes_of(context, node, 1)
    if not axes and node.attributes.get_int("noop_with_empty_axes") == 1:
        return data
    shape, source = shape_of(data), widened(context, data)
    if dtype_of(data) == "bool":
        source = cast(context, data, "uint8")
    reduced = np.lib.array_utils.normalize_axis_tuple(axes or range(len(shape)), len(shape))
    if not reduced:
        return data
    is_max, dtype = node.op_type == "ReduceMax", dtype_of(source)
    if "float" in dtype:
        start = tirx.const(-math.inf if is_max else math.inf, dtype)
    elif dtype_of(data) == "bool":
        start = tirx.const(int(not is_max), dtype)
    else:
        start = tirx.min_value(dtype) if is_max else tirx.max_value(dtype)
    pick = tirx.Max if is_max else tirx.Min
    reducer = te.comm_reducer(lambda a, b: pick(a, b), lambda _: start)

    def extreme(x: te.Tensor) -> te.Tensor:
        across = {axis: te.reduce_axis((0, x.shape[axis]), f"k{axis}") for axis in reduced}

        def element(*kept: Expr) -> Expr:
            rest = iter(kept)
            index = [across[axis] if axis in across else next(rest) for axis in range(len(shape))]
            return reducer(x(*index), axis=list(across.values()))

        return te.compute([n for axis, n in enumerate(x.shape) if axis not in across], element)

    result = cast(context, context.builder.emit_te(extreme, source), dtype_of(data))
    if not node.attributes.get_int("keepdims", 1):
        return result
    return context.view(result, [1 if axis in reduced else n for axis, n in enumerate(shape)])


@converts("Softmax")
def _softmax(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    shape, source = shape_of(data), widened(context, data)
    given = node.attributes.get_int("axis", -1 if context.opset >= 13 else 1)
    axis = int(np.lib.array_utils.normalize_axis_index(given, len(shape)))
    if context.opset < 13:  # It then covered all the axes from this one on.
        source = context.view(source, [*shape[:axis], product(shape[axis:])])
    result = context.emit(relax.op.nn.softmax(source, axis))
    return context.view(cast(context, result, dtype_of(data)), shape)


@converts("CumSum")
def _running_sum(context: Context, node: ir.Node) -> Value:
    """Sums whole chunks first, so that no element waits for the one before it."""
    data, given = context.tensor(node, 0), context.constant(node, 1)
    assert given is not None
    axis = int(np.lib.array_utils.normalize_axis_index(given.item(), len(shape_of(data))))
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
