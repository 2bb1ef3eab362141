"""Evaluates nodes whose inputs are all constant, with ONNX's reference implementation."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from gqa_compiler.errors import GqaError
from gqa_compiler.frontend.context import Context, Value
from gqa_compiler.frontend.declarations import numpy_name
from gqa_compiler.frontend.registry import CONVERTERS, converts
from gqa_compiler.weights import Array

# A few bytes of these can describe any amount of memory, so they are left for run time.
_EXPANDING = {"ConstantOfShape", "Expand", "Range", "Tile"}
_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def fold_constants(context: Context, node: ir.Node) -> list[Value] | None:
    is_standard = CONVERTERS[node.domain, node.op_type].check is None
    inputs = {v.name: context.values[v] for v in node.inputs if v is not None and v.name}
    if not is_standard or not inputs or node.op_type in _EXPANDING:
        return None
    if not all(isinstance(value, np.ndarray) for value in inputs.values()):
        return None
    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": context.opset})
    return [np.asarray(result) for result in evaluator.run(None, inputs)]


@converts("Constant")
def _constant(context: Context, node: ir.Node) -> Value:
    return constant_of(node)


def constant_of(node: ir.Node) -> Array:
    ((name, attribute),) = node.attributes.items()
    if name in _LITERAL_TYPES:
        return np.array(attribute.value, _LITERAL_TYPES[name])
    if name != "value":
        raise GqaError(f"attribute {name!r} is not supported")
    numpy_name(attribute.as_tensor().dtype)
    return attribute.as_tensor().numpy()
