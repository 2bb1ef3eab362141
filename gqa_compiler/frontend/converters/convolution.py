"""Depthwise convolutions along the tokens, which hybrids such as LFM2 have between attention."""

from __future__ import annotations

import functools
import operator

import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    choice_faults,
    interface_faults,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import Extent, dtype_of, shape_of, simplified
from gqa_compiler.support.errors import GqaError

MAX_TAPS = 64  # each is written out
_DEFAULTS = {"activation": "none", "channels_last": 0, "dilation": 1, "ndim": 1, "state_window": 0}
_CHOICES = {
    "activation": ("none", "silu", "swish"),
    "channels_last": (0,),
    "ndim": (1,),
    "state_window": (0,),
}


def _sizes(context: Context, node: ir.Node) -> tuple[Extent, int, Extent, int]:
    """Batch, channels, length and taps."""
    match shape_of(context.tensor(node, 0)), shape_of(context.tensor(node, 1)):
        case [batch, given, length], [int(channels), 1, int(taps)] if 0 < taps <= MAX_TAPS:
            context.require_equal(given, channels, "the input has {} channels, not {}")
            return batch, channels, length, taps
    raise GqaError(f"it must be depthwise and along one axis, with at most {MAX_TAPS} taps")


def _padded(context: Context, x: Expr, front: int, back: int, past: Expr | None = None) -> Expr:
    """Along the last axis, with zeros, or in front with the past."""
    (*outer, length), zero = shape_of(x), tirx.const(0, dtype_of(x))

    def element(rows: te.Tensor, *others: Expr) -> Expr:
        *pasts, b, c, t = others
        inside = tirx.all(t >= front, t < length + front)
        return tirx.if_then_else(
            inside, rows(b, c, t - front), pasts[0](b, c, t) if pasts else zero
        )

    shape = [*outer, length + front + back]
    return context.compute(shape, element, x, *([] if past is None else [past]))


def _convolved(
    context: Context, node: ir.Node, padded: Expr, length: Extent, dilation: int
) -> Expr:
    """In at least float32, with the bias added."""
    batch, channels, _, taps = _sizes(context, node)

    def element(x: te.Tensor, weights: te.Tensor, b: Expr, c: Expr, t: Expr) -> Expr:
        terms = (x(b, c, t + k * dilation) * weights(c, 0, k) for k in range(taps))
        return functools.reduce(operator.add, terms)

    operands = (widened(context, x) for x in (padded, context.tensor(node, 1)))
    result = context.compute([batch, channels, length], element, *operands)
    if (bias := context.tensor(node, 2)) is None:
        return result
    column = context.view(context.conform(bias, [channels], "the bias"), [channels, 1])
    return context.emit(relax.op.add(result, widened(context, column)))


def _check_stateful(node: ir.Node) -> list[str]:
    if faults := interface_faults(node, attribute_types(_DEFAULTS), 4, [0, 1], [0, 1]):
        return faults
    given = attribute_values(node, _DEFAULTS)
    faults = [f"dilation={given['dilation']} is below 1"] * (given["dilation"] < 1)
    return faults + choice_faults(given, _CHOICES)


@converts("CausalConvWithState", domain=MICROSOFT, check=_check_stateful)
def _stateful(context: Context, node: ir.Node) -> list[Value]:
    given, (batch, channels, length, taps) = (
        attribute_values(node, _DEFAULTS),
        _sizes(context, node),
    )
    x = context.conform(context.tensor(node, 0), [batch, channels, length], "the input")
    past, kept = context.tensor(node, 3), (taps - 1) * given["dilation"]
    state = [batch, channels, kept]
    past = None if past is None else context.conform(past, state, "past_state")
    padded = _padded(context, x, kept, 0, past)
    result = _convolved(context, node, padded, length, given["dilation"])
    if given["activation"] != "none":
        result = context.emit(relax.op.multiply(result, relax.op.sigmoid(result)))
    present = context.compute(state, lambda rows, b, c, t: rows(b, c, t + length), padded)
    return [cast(context, result, dtype_of(x)), present]


def _check_plain(node: ir.Node) -> list[str]:
    lists = dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], ir.AttributeType.INTS)
    types = lists | attribute_types({"auto_pad": "", "group": 1})
    if faults := interface_faults(node, types, 3, [0, 1], [0]):
        return faults
    if node.attributes.get_string("auto_pad", "NOTSET") != "NOTSET":
        faults.append("auto_pad is not supported")
    if set(node.attributes.get_ints("strides", [1])) != {1}:
        faults.append("strides are not supported")
    return faults


@converts("Conv", check=_check_plain)
def _plain(context: Context, node: ir.Node) -> Value:
    given, (batch, channels, length, taps) = node.attributes, _sizes(context, node)
    x = context.conform(context.tensor(node, 0), [batch, channels, length], "the input")
    (dilation,), (front, back) = given.get_ints("dilations", [1]), given.get_ints("pads", [0, 0])
    if given.get_int("group", 1) != channels or min(dilation - 1, front, back) < 0:
        raise GqaError("it must be depthwise, with positive dilations and no negative pads")
    count = simplified(length + front + back - (taps - 1) * dilation)
    context.facts.require(
        context.sizes(count), "its input of length {} is too short", *context.sizes(length)
    )
    padded = _padded(context, x, front, back)
    return cast(context, _convolved(context, node, padded, count, dilation), dtype_of(x))
