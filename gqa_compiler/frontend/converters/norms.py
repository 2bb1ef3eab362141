"""The norms and logarithms of sums that are built from a sum along some axes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import relax, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.reductions import (
    along_softmax_axis,
    extreme,
    normalized_axis,
    reduced_axes,
    with_kept_axes,
)
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import dtype_of, shape_of
from gqa_compiler.support.errors import GqaError


def _total(context: Context, terms: Expr, axes: list[int]) -> Expr:
    return context.emit(relax.op.sum(terms, axes, keepdims=True) if axes else terms)


def _l1(context: Context, x: Expr, axes: list[int]) -> Expr:
    return _total(context, relax.op.abs(x), axes)


def _sum_of_squares(context: Context, x: Expr, axes: list[int]) -> Expr:
    return _total(context, relax.op.multiply(x, x), axes)


def _l2(context: Context, x: Expr, axes: list[int]) -> Expr:
    return context.emit(relax.op.sqrt(_sum_of_squares(context, x, axes)))


def _log_sum(context: Context, x: Expr, axes: list[int]) -> Expr:
    return context.emit(relax.op.log(_total(context, x, axes)))


def _log_sum_exp(context: Context, x: Expr, axes: list[int]) -> Expr:
    """Takes out the largest element first, unless that is infinite."""
    top = extreme(context, x, axes, largest=True)
    zero, infinity = (tirx.const(n, dtype_of(x)) for n in (0, np.inf))
    shift = context.compute(
        shape_of(top), lambda t, *i: tirx.Select(tirx.abs(t(*i)) < infinity, t(*i), zero), top
    )
    rest = _log_sum(context, relax.op.exp(relax.op.subtract(x, shift)), axes)
    return context.emit(relax.op.add(shift, rest))


_REDUCTIONS = {
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": _sum_of_squares,
}


@converts(*_REDUCTIONS)
def _reduction(context: Context, node: ir.Node) -> Value:
    data, axes = context.tensor(node, 0), reduced_axes(context, node)
    if "float" not in dtype_of(data):
        raise GqaError("its input must be floating-point")
    result = _REDUCTIONS[node.op_type](context, widened(context, data), axes)
    return with_kept_axes(context, node, cast(context, result, dtype_of(data)), axes)


@converts("LogSoftmax")
def _log_softmax(context: Context, node: ir.Node) -> Value:
    """The largest term, 1, is left out of the sum, so that a near certainty keeps its digits."""

    def log_softmax(x: Expr, axis: int) -> Expr:
        op, zero, one = relax.op, relax.const(0, dtype_of(x)), relax.const(1, dtype_of(x))
        lowered = context.emit(op.subtract(x, extreme(context, x, [axis], largest=True)))
        is_top = context.emit(op.equal(lowered, zero))
        ties = op.subtract(_total(context, op.where(is_top, one, zero), [axis]), one)
        rest = op.add(_total(context, op.where(is_top, zero, op.exp(lowered)), [axis]), ties)
        rest = context.emit(rest)
        logarithm = context.compute(shape_of(rest), lambda r, *i: tirx.log1p(r(*i)), rest)
        return op.subtract(lowered, logarithm)

    return along_softmax_axis(context, node, log_softmax)


@converts("LpNormalization")
def _normalization(context: Context, node: ir.Node) -> Value:
    """A vector whose norm is 0 gives zeros."""
    data, order = context.tensor(node, 0), node.attributes.get_int("p", 2)
    if order not in (1, 2):
        raise GqaError(f"p={order} is neither 1 nor 2")
    x, axis = widened(context, data), normalized_axis(node, data, -1)
    norm, zero = (_l1 if order == 1 else _l2)(context, x, [axis]), relax.const(0, dtype_of(x))
    result = relax.op.where(relax.op.equal(norm, zero), zero, relax.op.divide(x, norm))
    return cast(context, context.emit(result), dtype_of(data))
