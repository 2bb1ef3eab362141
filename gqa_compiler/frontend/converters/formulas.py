"""Elementwise operators that are each one short formula of a float32 or a float64."""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx
import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import broadcast_onto, cast, widened
from gqa_compiler.ir.extents import dtype_of, shape_of


def _like(x: Expr, number: float) -> Expr:
    return tirx.const(number, str(x.ty.dtype))


def _softplus(x: Expr) -> Expr:
    """No exponent is positive, so none overflows."""
    return tirx.Max(x, _like(x, 0)) + tirx.log1p(tirx.exp(-tirx.abs(x)))


def softplus(context: Context, data: Expr) -> Expr:
    return context.compute(shape_of(data), lambda x, *index: _softplus(x(*index)), data)


def _hard_sigmoid(x: Expr, alpha: Expr, beta: Expr) -> Expr:
    return tirx.Max(tirx.Min(alpha * x + beta, _like(x, 1)), _like(x, 0))


def _elu(x: Expr, alpha: Expr) -> Expr:
    return tirx.Select(x < _like(x, 0), alpha * (tirx.exp(x) - _like(x, 1)), x)


def _sign(x: Expr) -> Expr:
    unless_negative = tirx.Select(x > _like(x, 0), _like(x, 1), x)
    if str(x.ty.dtype).startswith("u"):
        return unless_negative
    return tirx.Select(x < _like(x, 0), _like(x, -1), unless_negative)


def _is_infinite(x: Expr, detect_negative: Expr, detect_positive: Expr) -> Expr:
    signs = [(detect_negative, -math.inf), (detect_positive, math.inf)]
    tests = [tirx.EQ(x, _like(x, infinity)) for wanted, infinity in signs if wanted.value]
    return tirx.any(*tests) if tests else tirx.LT(x, _like(x, -math.inf))


# Each takes an element, and then the operator's attributes by name.
_FORMULAS: dict[str, Callable[..., Expr]] = {
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, _like(x, 1 / 6), _like(x, 0.5)),
    "IsInf": _is_infinite,
    "LeakyRelu": lambda x, alpha: tirx.Select(x < _like(x, 0), alpha * x, x),
    "Mish": lambda x: x * tirx.tanh(_softplus(x)),
    "Round": tirx.nearbyint,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Sign": _sign,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (_like(x, 1) + tirx.abs(x)),
}


@converts(*_FORMULAS)
def _formula(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    declared = onnx.defs.get_schema(node.op_type, context.opset).attributes
    numbers = {
        name: onnx.helper.get_attribute_value(a.default_value) for name, a in declared.items()
    }
    numbers |= {name: attribute.value for name, attribute in node.attributes.items()}

    def element(source: te.Tensor, *index: Expr) -> Expr:
        x = source(*index)
        return _FORMULAS[node.op_type](x, **{name: _like(x, n) for name, n in numbers.items()})

    result = context.compute(shape_of(data), element, widened(context, data))
    return result if node.op_type == "IsInf" else cast(context, result, dtype_of(data))


@converts("PRelu")
def _parametric_relu(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    sloped = relax.op.multiply(data, broadcast_onto(context, context.tensor(node, 1), data))
    is_negative = relax.op.less(data, cast(context, relax.const(0, "int32"), dtype_of(data)))
    return relax.op.where(is_negative, sloped, data)
