"""The gates around linear attention, as ordinary arithmetic. Most fuse into a product."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax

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
from gqa_compiler.frontend.converters.formulas import softplus
from gqa_compiler.frontend.converters.standard import cast
from gqa_compiler.frontend.converters.states import float32, static_size
from gqa_compiler.ir.extents import dtype_of, product, shape_of
from gqa_compiler.ir.onnx_nodes import is_used
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.support.errors import GqaError

_NORM_DEFAULTS = {"activation": "silu", "epsilon": 1e-5}


def _check_gate(node: ir.Node) -> list[str]:
    required = range(3 + is_used(wired(node.outputs, 1)))
    return interface_faults(node, {}, 4, required, [0, 1])


@converts("LinearAttentionGate", domain=MICROSOFT, check=_check_gate)
def _linear_attention_gate(context: Context, node: ir.Node) -> list[Value]:
    a, bias, rate, b = (context.tensor(node, i) for i in range(4))
    shape = shape_of(a)
    bias = float32(context, bias, shape[-1:], "dt_bias")
    rate = float32(context, rate, shape[-1:], "decay_scale")
    shifted = context.emit(relax.op.add(float32(context, a, shape, "a"), bias))
    gates = [relax.op.multiply(softplus(context, shifted), rate)]
    if b is not None:
        gates.append(relax.op.sigmoid(float32(context, b, shape, "b")))
    return [cast(context, context.emit(gate), dtype_of(a)) for gate in gates]


def _check_norm(node: ir.Node) -> list[str]:
    faults = interface_faults(node, attribute_types(_NORM_DEFAULTS), 3, range(3), [0])
    return faults or choice_faults(
        attribute_values(node, _NORM_DEFAULTS), {"activation": ("silu", "swish", "sigmoid")}
    )


@converts("GatedRMSNorm", domain=MICROSOFT, check=_check_norm)
def _gated_rms_norm(context: Context, node: ir.Node) -> Value:
    given = attribute_values(node, _NORM_DEFAULTS)
    x, weight, gate = (context.tensor(node, i) for i in range(3))
    shape, size = shape_of(x), static_size(product(shape_of(weight)), "the length of scale")
    width = static_size(shape[-1], "the input's width")
    if size < 1 or width % size:
        raise GqaError(f"the input's width of {width} is not a multiple of {size}")
    heads = context.view(float32(context, x, shape, "X"), [*shape[:-1], width // size, size])
    weight = context.conform(weight, [size], "scale")
    norm = RmsNorm(size, given["epsilon"], "float32", dtype_of(weight), "float32")
    normalized = context.view(context.emit(norm(heads, weight)), shape)
    gate = float32(context, gate, shape, "gate")
    factor = relax.op.sigmoid(gate)
    if given["activation"] != "sigmoid":
        factor = relax.op.multiply(gate, factor)
    return cast(context, context.emit(relax.op.multiply(normalized, factor)), dtype_of(x))


def _check_add(node: ir.Node) -> list[str]:
    return interface_faults(node, {}, 4, range(3), [0])


@converts("GatedAdd", domain=MICROSOFT, check=_check_add)
def _gated_add(context: Context, node: ir.Node) -> Value:
    x, y, gate, weight = (context.tensor(node, i) for i in range(4))
    shape = shape_of(x)
    if weight is not None:
        depth = shape_of(gate)[-1]
        gate = context.conform(gate, [*shape[:-1], depth], "gate")
        weight = context.conform(weight, [depth, 1], "gate_weight")
        gate = context.emit(relax.op.sigmoid(relax.op.matmul(gate, weight)))
    gate = context.conform(gate, [*shape[:-1], 1], "gate")
    return relax.op.add(x, relax.op.multiply(context.conform(y, shape, "Y"), gate))
