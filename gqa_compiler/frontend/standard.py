"""Standard operators that TVM's converters handle.

Only listed operators are used: each is tested with the ONNX project's node tests.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.errors import GqaError
from gqa_compiler.frontend import indexing  # noqa: F401
from gqa_compiler.frontend.context import Context, Value
from gqa_compiler.frontend.declarations import numpy_name
from gqa_compiler.frontend.registry import MICROSOFT, converts, interface_faults
from gqa_compiler.frontend.reshaping import broadcast_shape, expanded
from gqa_compiler.frontend.sizes import sizes_of
from gqa_compiler.frontend.tvm_internals import convert_standard_operator
from gqa_compiler.shapes import dtype_of, expression, provably_equal, shape_of

UNARY = (
    "Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "IsNaN", "Log", "Neg", "Not", "Reciprocal",
    "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh", "Identity", "Transpose", "Softmax", "Trilu",
)  # fmt: skip
BROADCASTING = (
    "Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "And", "Or", "Xor", "Where",
    "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
)  # fmt: skip
# Their second input lists axes or sizes.
ALONG_AXES = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "Split")


def _inputs(context: Context, node: ir.Node) -> list[Expr]:
    return [context.tensor(node, i) for i in range(len(node.inputs))]


def _through_tvm(context: Context, node: ir.Node, inputs: Sequence[Expr]) -> list[Value]:
    if any(tensor is not None and dtype_of(tensor).startswith("float8") for tensor in inputs):
        raise GqaError("it cannot compute with float8")
    attributes: dict[str, Any] = {
        name: a.value.encode() if isinstance(a.value, str) else a.value
        for name, a in node.attributes.items()
    }
    result = convert_standard_operator(
        context.builder, node.op_type, context.opset, inputs, attributes, len(node.outputs)
    )
    result = context.emit(result)
    if isinstance(result.ty, relax.TupleType):
        return [relax.TupleGetItem(result, i) for i in range(len(result.ty.fields))]
    return [result]


@converts(*UNARY)
def _as_it_is(context: Context, node: ir.Node) -> list[Value]:
    return _through_tvm(context, node, _inputs(context, node))


@converts(*ALONG_AXES)
def _along_axes(context: Context, node: ir.Node) -> list[Value]:
    context.constant(node, 1)
    return _through_tvm(context, node, _inputs(context, node))


@converts("Cast")
def _cast(context: Context, node: ir.Node) -> Value:
    data, dtype = context.tensor(node, 0), numpy_name(ir.DataType(node.attributes["to"].as_int()))
    if "float8" in dtype + dtype_of(data):
        raise GqaError("it cannot compute with float8")
    return data if dtype == dtype_of(data) else relax.op.astype(data, dtype)


def _aligned(context: Context, tensors: Sequence[Expr], own_axes: int = 0) -> list[Expr]:
    """Relax broadcasts only sizes that it can prove equal or 1. The others are expanded here."""
    shapes = [shape_of(t)[: max(len(shape_of(t)) - own_axes, 0)] for t in tensors]
    common = functools.reduce(functools.partial(broadcast_shape, context), shapes)
    aligned = []
    for tensor, shape in zip(tensors, shapes, strict=True):
        pairs = zip(shape, common[len(common) - len(shape) :], strict=True)
        wanted = [have if provably_equal(have, 1) else want for have, want in pairs]
        aligned.append(expanded(context, tensor, wanted + shape_of(tensor)[len(shape) :]))
    return aligned


@converts(*BROADCASTING)
def _broadcasting(context: Context, node: ir.Node) -> list[Value]:
    if node.op_type == "Div" and "int" in dtype_of(context.tensor(node, 1)):
        # Dividing an integer by zero would kill the process.
        divisor = context.constant(node, 1)
        if divisor is None or not divisor.all():
            raise GqaError("it divides by zero")
    return _through_tvm(context, node, _aligned(context, _inputs(context, node)))


@converts("Mod")
def _mod(context: Context, node: ir.Node) -> list[Value]:
    if "int" in dtype_of(context.tensor(node, 1)):
        for divisor in sizes_of(context, node, 1, "an integer divisor"):
            context.refuse(expression(divisor) <= 0, "the divisor {} is not positive", divisor)
    return _through_tvm(context, node, _aligned(context, _inputs(context, node)))


@converts("MatMul")
def _matmul(context: Context, node: ir.Node) -> list[Value]:
    left, right = _aligned(context, _inputs(context, node), own_axes=2)
    depth = shape_of(right)[-min(2, len(shape_of(right)))]
    left = context.conform(left, [*shape_of(left)[:-1], depth], "the left operand")
    return _through_tvm(context, node, [left, right])


@converts("Concat")
def _concat(context: Context, node: ir.Node) -> list[Value]:
    tensors, axis = _inputs(context, node), node.attributes["axis"].as_int()
    # A static size, where any input has one, is worth more to the nodes that follow.
    columns = zip(*map(shape_of, tensors), strict=True)
    shape = [next((n for n in sizes if isinstance(n, int)), sizes[0]) for sizes in columns]
    for i, tensor in enumerate(tensors):
        shape[axis] = shape_of(tensor)[axis]
        tensors[i] = context.conform(tensor, shape, f"input {i}")
    return _through_tvm(context, node, tensors)


@converts("FastGelu", domain=MICROSOFT, check=lambda node: interface_faults(node, {}, 2, [0], [0]))
def _fast_gelu(context: Context, node: ir.Node) -> Value:
    data, bias = context.tensor(node, 0), context.tensor(node, 1)
    if bias is not None:
        data = relax.op.add(data, context.conform(bias, shape_of(data)[-1:], "the bias"))
    return relax.op.nn.gelu_tanh(data)
