"""Depthwise convolutions along the tokens, which hybrids such as LFM2 have between attention."""

from __future__ import annotations

import functools
import operator

import numpy as np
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
    wired,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.frontend.converters.states import emit_with_state, float32
from gqa_compiler.ir.extents import dtype_of, shape_of, simplified
from gqa_compiler.ir.ops.stateful import CausalConvolution
from gqa_compiler.support.errors import GqaError

MAX_TAPS = 64  # each is written out
MAX_KEPT = 4096  # inputs in a state
_DEFAULTS = {
    "activation": "none", "channels_last": 0, "dilation": 1, "ndim": 1, "state_channels_last": -1,
    "input_channel_offset": 0, "input_channels": 0, "state_length": 0, "state_update_capacity": 0,
    "state_window": 0,
}  # fmt: skip
_CHOICES = {name: (default,) for name, default in _DEFAULTS.items() if name != "dilation"} | {
    "activation": ("none", "silu", "swish"),
    "channels_last": (0, 1),
    "state_channels_last": (-1, 0, 1),
}


def _sizes(context: Context, node: ir.Node) -> tuple[int, int]:
    """Channels and taps."""
    match shape_of(context.tensor(node, 0)), shape_of(context.tensor(node, 1)):
        case [_, _, _], [int(channels), 1, int(taps)] if 0 < taps <= MAX_TAPS and channels:
            return channels, taps
    raise GqaError(f"it must be depthwise and along one axis, with at most {MAX_TAPS} taps")


def _swapped(context: Context, x: Expr) -> Expr:
    return context.emit(relax.op.permute_dims(x, [0, 2, 1]))


def _weight_rows(context: Context, node: ir.Node, channels: int, taps: int) -> Expr:
    """A row for each tap, and one for any bias."""
    shapes = {1: [channels, 1, taps]} | ({2: [channels]} if wired(node.inputs, 2) else {})
    labels = {1: "the weight", 2: "the bias"}
    tensors = [float32(context, context.tensor(node, i), s, labels[i]) for i, s in shapes.items()]
    arrays = [x for i in shapes if isinstance(x := context.value(node, i), np.ndarray)]
    if len(arrays) == len(shapes):
        rows = np.concatenate([x.reshape(channels, -1).T for x in arrays])
        return context.materialized(np.ascontiguousarray(rows, np.float32))
    columns = [context.view(x, [channels, n]) for x, n in zip(tensors, (taps, 1), strict=False)]
    return context.emit(relax.op.permute_dims(relax.op.concat(columns, axis=1)))


def _check_stateful(node: ir.Node) -> list[str]:
    return interface_faults(node, attribute_types(_DEFAULTS), 4, [0, 1], [0, 1])


@converts("CausalConvWithState")
@converts("CausalConvWithState", domain=MICROSOFT, check=_check_stateful)
def _stateful(context: Context, node: ir.Node) -> list[Value]:
    if faults := choice_faults(attribute_values(node, _DEFAULTS), _CHOICES):
        raise GqaError("; ".join(faults))
    given, (channels, taps) = attribute_values(node, _DEFAULTS), _sizes(context, node)
    x, past, is_last = context.tensor(node, 0), context.tensor(node, 3), given["channels_last"] == 1
    op = CausalConvolution(
        channels,
        taps,
        given["dilation"],
        bias=wired(node.inputs, 2) is not None,
        silu=given["activation"] != "none",
        state_dtype=dtype_of(x if past is None else past),
        state_channels_last={-1: is_last, 0: False, 1: True}[given["state_channels_last"]],
    )
    if op.dilation < 1 or op.kept > MAX_KEPT:
        raise GqaError(f"dilation={op.dilation} is below 1, or keeps more than {MAX_KEPT} inputs")
    rows = x if is_last else _swapped(context, x)
    batch, length, width = shape_of(rows)
    context.require_equal(width, channels, "the input has {} channels, not {}")
    inputs = {
        "x": float32(context, rows, [batch, length, channels], "the input"),
        "weights": _weight_rows(context, node, channels, taps),
        "past_state": past,
    }
    output, present = emit_with_state(context, node, op, 3, batch, inputs)
    return [cast(context, output if is_last else _swapped(context, output), dtype_of(x)), present]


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
    given, (channels, taps), x = node.attributes, _sizes(context, node), context.tensor(node, 0)
    batch, width, length = shape_of(x)
    context.require_equal(width, channels, "the input has {} channels, not {}")
    x = context.view(x, [batch, channels, length])
    (dilation,), (front, back) = given.get_ints("dilations", [1]), given.get_ints("pads", [0, 0])
    if given.get_int("group", 1) != channels or min(dilation - 1, front, back) < 0:
        raise GqaError("it must be depthwise, with positive dilations and no negative pads")
    count = simplified(length + front + back - (taps - 1) * dilation)
    context.facts.require(
        context.sizes(count), "its input of length {} is too short", *context.sizes(length)
    )

    def pad(rows: te.Tensor, b: Expr, c: Expr, t: Expr) -> Expr:
        inside = tirx.all(t >= front, t < length + front)
        return tirx.if_then_else(inside, rows(b, c, t - front), tirx.const(0, dtype_of(x)))

    def element(rows: te.Tensor, weights: te.Tensor, b: Expr, c: Expr, t: Expr) -> Expr:
        terms = (rows(b, c, t + k * dilation) * weights(c, 0, k) for k in range(taps))
        return functools.reduce(operator.add, terms)

    padded = context.compute([batch, channels, length + front + back], pad, x)
    operands = (widened(context, tensor) for tensor in (padded, context.tensor(node, 1)))
    result = context.compute([batch, channels, count], element, *operands)
    if (bias := context.tensor(node, 2)) is not None:
        column = context.view(context.conform(bias, [channels], "the bias"), [channels, 1])
        result = context.emit(relax.op.add(result, widened(context, column)))
    return cast(context, result, dtype_of(x))
