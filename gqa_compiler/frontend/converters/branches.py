"""If, as Phi-3's long RoPE uses it: the length picks one of two sets of constants."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.conversion.constants import constant_of
from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import interface_faults
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.ir.ops.memory import Choice
from gqa_compiler.ir.sizes.polynomial import Poly
from gqa_compiler.ir.weights import Array
from gqa_compiler.support.errors import GqaError

_BRANCHES = ("then_branch", "else_branch")


def _check(node: ir.Node) -> list[str]:
    graphs = dict.fromkeys(_BRANCHES, ir.AttributeType.GRAPH)
    missing = [
        f"attribute {name!r} is missing" for name in _BRANCHES if name not in node.attributes
    ]
    return missing + interface_faults(node, graphs, 1, [0], range(len(node.outputs)))


def _constant(context: Context, value: ir.Value) -> Array:
    producer = value.producer()
    if isinstance(known := context.values.get(value), np.ndarray):
        return known
    if value.const_value is not None:
        return value.const_value.numpy()
    if producer is not None and producer.op_type == "Constant":
        return constant_of(producer)
    if producer is not None and producer.op_type == "Identity" and producer.inputs[0] is not None:
        return _constant(context, producer.inputs[0])
    raise GqaError(f"its branches may only give constants, and {value.name!r} is computed")


@converts("If", check=_check)
def _if(context: Context, node: ir.Node) -> list[Value]:
    (condition,) = context.sizes_in(node, 0, "its condition")
    branches = (node.attributes[name].as_graph().outputs for name in _BRANCHES)
    pairs = [[_constant(context, value) for value in pair] for pair in zip(*branches, strict=True)]
    if not condition.symbols:
        return [first if condition.constant else second for first, second in pairs]
    return [_chosen(context, condition, *pair) for pair in pairs]


def _chosen(context: Context, condition: Poly, first: Array, second: Array) -> Value:
    if (first.dtype, first.ndim) != (second.dtype, second.ndim):
        raise GqaError("its branches give different types or ranks")
    pairs, dtype = zip(first.shape, second.shape, strict=True), first.dtype.name
    sizes = [context.facts.choose(condition - 1, Poly.of(a), Poly.of(b)) for a, b in pairs]
    picked, *shape = context.extents([condition, *sizes])
    return context.alias(Choice(), shape, dtype, picked, *map(context.weight, (first, second)))
