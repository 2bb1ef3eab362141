"""Inputs that have an initializer, such as LoRA adapters.

The model's own program takes them as the constants that they are by default. A second program, on
the same weights, takes them as inputs.
"""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.artifact.manifest import Default

MOST_BYTES = 16 << 20  # of the defaults that are not all zeros, since the manifest holds them
_FIRST_IR_WITH_DEFAULTS = 4
_TAKE_ANY_TENSOR = {"Add", "Cast", "Div", "Gemm", "MatMul", "Mul", "Sub", "Transpose", "Where"}


def feedable_defaults(model: ir.Model) -> dict[str, Default]:
    """Some exporters list every weight as an input. Then only those of an open size count."""
    graph = model.graph
    tensors = {v: t for v in graph.initializers.values() if (t := v.const_value) is not None}
    if model.ir_version < _FIRST_IR_WITH_DEFAULTS or not tensors:
        return {}
    lists_weights = max(tensors, key=lambda value: tensors[value].nbytes).is_graph_input()
    arrays = {
        str(value.name): tensors[value].numpy()
        for value in graph.inputs
        if value in tensors
        and value.shape is not None
        and not (lists_weights and value.shape.is_static())
        and tensors[value].dtype.is_floating_point()
        and value.uses()
        and all(node.op_type in _TAKE_ANY_TENSOR for node in value.consumers())
    }
    if sum(array.nbytes for array in arrays.values() if array.any()) > MOST_BYTES:
        return {}
    return {name: Default.of(list(array.shape), array.tobytes()) for name, array in arrays.items()}


def with_defaults_as_inputs(model: ir.Model, names: list[str]) -> ir.Model:
    copy = model.clone()
    for name in names:
        copy.graph.initializers.pop(name).const_value = None
    return copy
