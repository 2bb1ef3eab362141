"""LayerNormalization and com.microsoft.SkipLayerNormalization, computed in at least float32."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import MICROSOFT
from gqa_compiler.frontend.conversion.registry import converts, takes
from gqa_compiler.frontend.converters.reductions import mean
from gqa_compiler.frontend.converters.standard import broadcast_onto, cast, widened
from gqa_compiler.ir.extents import dtype_of, shape_of
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import GqaError

_check_skip = takes(5, required=3, outputs=[0, 3], epsilon=ir.AttributeType.FLOAT)


@converts("LayerNormalization")
def _layer_norm(context: Context, node: ir.Node) -> list[Value]:
    if node.attributes.get_int("stash_type", 1) != ir.DataType.FLOAT:
        raise GqaError("only stash_type=1 (float32) is supported")
    data, weight, shift = (context.tensor(node, i) for i in range(3))
    axis, epsilon = node.attributes.get_int("axis", -1), node.attributes.get_float("epsilon", 1e-5)
    result, *statistics = _normalized(context, widened(context, data), weight, shift, axis, epsilon)
    return [
        cast(context, result, dtype_of(data)),
        *(cast(context, tensor, "float32") for tensor in statistics),
    ]


@converts("SkipLayerNormalization", domain=MICROSOFT, check=_check_skip)
def _skip_layer_norm(context: Context, node: ir.Node) -> list[Value | None]:
    data, skip, weight, shift, bias = (context.tensor(node, i) for i in range(5))
    total = _plus(context, _plus(context, widened(context, data), skip), bias)
    epsilon = node.attributes.get_float("epsilon", 1e-12)
    result, *_ = _normalized(context, total, weight, shift, -1, epsilon)
    return [cast(context, result, dtype_of(data)), None, None, cast(context, total, dtype_of(data))]


def _like(context: Context, data: Expr, operand: Expr) -> Expr:
    return broadcast_onto(context, cast(context, operand, dtype_of(data)), data)


def _plus(context: Context, data: Expr, addend: Expr | None) -> Expr:
    if addend is None:
        return data
    return context.emit(relax.op.add(data, _like(context, data, addend)))


def _normalized(
    context: Context, data: Expr, weight: Expr, shift: Expr | None, axis: int, epsilon: float
) -> tuple[Expr, Expr, Expr]:
    """The result, the mean and the inverse deviation."""
    op, rank = relax.op, len(shape_of(data))
    axes = list(range(axis_of(axis, rank), rank))
    centre = mean(context, data, axes, keeps_axes=True)
    centred = context.emit(op.subtract(data, centre))
    variance = mean(context, context.emit(op.multiply(centred, centred)), axes, keeps_axes=True)
    inverse = context.emit(op.rsqrt(op.add(variance, relax.const(epsilon, dtype_of(data)))))
    result = context.emit(op.multiply(op.multiply(centred, inverse), _like(context, data, weight)))
    return _plus(context, result, shift), centre, inverse
