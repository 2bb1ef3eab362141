"""Evaluates nodes whose inputs are all constants or sizes, to the values that a run would give."""

from __future__ import annotations

import logging
import math

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from gqa_compiler.frontend.conversion.context import INLINE_ELEMENTS, Context, Sizes, Value
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.folding import FORMULAS
from gqa_compiler.frontend.conversion.registry import CONVERTERS, converts, schema_opset
from gqa_compiler.ir.sizes.contents import PREDICATES
from gqa_compiler.ir.sizes.polynomial import product
from gqa_compiler.ir.weights import Array
from gqa_compiler.support.errors import GqaError

# A few bytes of these can describe any amount of memory, so only small ones are folded.
_EXPANDING = {"ConstantOfShape", "Expand", "Tile"}
_MOST_EXPANDED = 1024  # elements
_MOST_GROWTH = 1 << 26  # elements that any other node may add, as by broadcasting
# These opsets only add to the earlier ones, which the reference lacks or implements in part.
_FIRST_IN_REFERENCE = {"DequantizeLinear": 19, "QuantizeLinear": 19}
# The reference rounds these otherwise than our kernels. Range's converter folds a short one.
_LEFT_TO_CONVERTERS = {
    "DynamicQuantizeLinear", "Erf", "Gelu", "LayerNormalization", "Range", "RMSNormalization",
    "Softmax", "Dropout", "Einsum", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "LogSoftmax",
    "LpNormalization", "Mean", "Mish", "OneHot", "PRelu", "ReduceL1", "ReduceL2", "ReduceLogSum",
    "ReduceLogSumExp", "ReduceSumSquare", "Selu", "Softplus", "Softsign",
}  # fmt: skip
# Given 16-bit floats, these compute in float32.
_IN_FLOAT32 = {"CumSum", "Gemm", "MatMul", "ReduceProd", "Sigmoid", "Sum", "Swish"}
_MAY_OVERFLOW = {
    "Add", "CumSum", "Div", "Exp", "Gemm", "MatMul", "Mul", "Pow", "Reciprocal", "ReduceSum", "Sub",
    "Sum",
}  # fmt: skip
_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def fold_constants(context: Context, node: ir.Node) -> list[Value] | None:
    is_standard = CONVERTERS[node.domain, node.op_type].check is None
    inputs = {v.name: context.values[v] for v in node.inputs if v is not None and v.name}
    if not is_standard or not inputs or node.op_type in _LEFT_TO_CONVERTERS:
        return None
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    if len(arrays) < len(inputs):
        return None
    proto, opset = ir.serde.serialize_node(node), schema_opset(node.op_type, context.opset)
    elements = _output_elements(proto, arrays, opset)
    if node.op_type in _EXPANDING and not 0 < elements <= _MOST_EXPANDED:
        return None
    if elements > _MOST_GROWTH + sum(array.size for array in arrays.values()):
        return None
    try:
        with np.errstate(all="ignore"):
            operands = [arrays[name] if name else None for name in proto.input]
            results = FORMULAS[node.op_type](node, *operands) if node.op_type in FORMULAS else None
            results = [np.asarray(result) for result in results or _evaluated(proto, arrays, opset)]
    except Exception:  # The converter computes the node, or names its fault.
        logging.getLogger(__name__).debug("%s was not folded", context.subject, exc_info=True)
        return None
    if node.op_type in _MAY_OVERFLOW and results[0].dtype == np.float16:
        # A run hands the next node a float32, which may not have overflowed.
        return None if np.isinf(results[0]).any() else list(results)
    return list(results)


def fold_sizes(context: Context, node: ir.Node) -> Value | None:
    """The node's output if it only computes with sizes. Inputs that are fed are left to kernels."""
    inputs = [context.values[value] for value in node.inputs if value is not None and value.name]
    is_known = all(isinstance(value, np.ndarray | Sizes) for value in inputs)
    if not is_known or not any(isinstance(value, Sizes) for value in inputs):
        return None
    if node.op_type in ("ConstantOfShape", "Shape", "Size") or len(node.outputs) > 1:
        return None
    typed = int(node.op_type in ("CastLike", "Where"))  # the input that has the output's type
    dtype = "bool" if node.op_type in PREDICATES else context.dtype(node, typed)
    if node.op_type == "Cast":
        dtype = numpy_name(ir.DataType(node.attributes["to"].as_int()))
    contents = context.tensors.followed(node.outputs[0], ir.DataType.from_numpy(np.dtype(dtype)))
    return None if contents is None else Sizes(contents, dtype).simplest()


def _evaluated(node: onnx.NodeProto, inputs: dict[str, Array], opset: int) -> list[Array]:
    """Through a graph, because the reference runs a lone node as the newest opset defines it."""
    dtype = inputs[node.input[0]].dtype
    if node.op_type in _IN_FLOAT32 and dtype.name.endswith("float16"):
        wide = {name: x.astype(np.float32) if x.dtype == dtype else x for name, x in inputs.items()}
        return [result.astype(dtype) for result in _evaluated(node, wide, opset)]
    given, made = ([onnx.ValueInfoProto(name=name) for name in x] for x in (inputs, node.output))
    opsets = {"": max(opset, _FIRST_IN_REFERENCE.get(node.op_type, 0))}
    evaluator = ReferenceEvaluator(helper.make_graph([node], "", given, made), opsets=opsets)
    return [np.asarray(result) for result in evaluator.run(None, inputs)]


def _output_elements(node: onnx.NodeProto, inputs: dict[str, Array], opset: int) -> int:
    """0 where ONNX cannot tell. Evaluating the node then finds any fault."""
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    }
    small = {n: numpy_helper.from_array(x) for n, x in inputs.items() if x.size <= INLINE_ELEMENTS}
    schema, opsets = onnx.defs.get_schema(node.op_type, opset), [helper.make_opsetid("", opset)]
    try:
        outputs = shape_inference.infer_node_outputs(schema, node, types, small, None, opsets)
    except (onnx.checker.ValidationError, shape_inference.InferenceError):
        return 0
    return sum(math.prod(d.dim_value for d in t.tensor_type.shape.dim) for t in outputs.values())


@converts("Shape")
def _shape(context: Context, node: ir.Node) -> Value:
    return Sizes(context.tensors.shape_read_by(node), "int64").simplest()


@converts("Size")
def _size(context: Context, node: ir.Node) -> Value:
    return Sizes(np.array(product(context.tensors.shape(node.inputs[0]))), "int64").simplest()


@converts("Constant")
def _constant(context: Context, node: ir.Node) -> Value:
    return constant_of(node)


def constant_of(node: ir.Node) -> Array:
    if len(node.attributes) != 1:
        raise GqaError(f"it has {len(node.attributes)} values, not 1")
    ((name, attribute),) = node.attributes.items()
    if name in _LITERAL_TYPES:
        return np.array(attribute.value, _LITERAL_TYPES[name])
    if name != "value":
        raise GqaError(f"attribute {name!r} is not supported")
    numpy_name(attribute.as_tensor().dtype)
    return attribute.as_tensor().numpy()
