"""Standard operators that TVM's converters handle.

Only listed operators are used: each is tested with the ONNX project's node tests.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from tvm import relax, tirx
from tvm.ir import Expr

from gqa_compiler.errors import GqaError
from gqa_compiler.frontend.context import INLINE_ELEMENTS, Context, Value
from gqa_compiler.frontend.declarations import numpy_name
from gqa_compiler.frontend.registry import converts
from gqa_compiler.frontend.reshaping import broadcast_shape, expanded
from gqa_compiler.frontend.sizes import sizes_of
from gqa_compiler.frontend.tvm_internals import convert_standard_operator
from gqa_compiler.shapes import dtype_of, expression, provably_equal, shape_of
from gqa_compiler.weights import Array

UNARY = (
    "Abs", "Ceil", "Cos", "Exp", "Floor", "Gelu", "IsNaN", "Log", "Neg", "Not", "Reciprocal",
    "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh", "Identity", "Transpose",
)  # fmt: skip
BROADCASTING = (
    "Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Where",
    "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
)  # fmt: skip
_MULTIPLIED = (1, 2, 3, 4)  # exponents that become products


def _inputs(context: Context, node: ir.Node) -> list[Expr]:
    return [context.tensor(node, i) for i in range(len(node.inputs))]


def through_tvm(context: Context, node: ir.Node, inputs: Sequence[Expr]) -> list[Value]:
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
    return through_tvm(context, node, _inputs(context, node))


@converts("Erf")
def _erf(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    return cast(context, context.emit(relax.op.erf(widened(context, data))), dtype_of(data))


def cast(context: Context, data: Expr, dtype: str) -> Expr:
    if "float8" in dtype + dtype_of(data):
        raise GqaError("it cannot compute with float8")
    return data if dtype == dtype_of(data) else context.emit(relax.op.astype(data, dtype))


def widened(context: Context, data: Expr) -> Expr:
    """16-bit floats as float32. A float16 sum stops growing at 2,048 ones."""
    return cast(context, data, "float32" if dtype_of(data).endswith("float16") else dtype_of(data))


@converts("Cast")
def _cast(context: Context, node: ir.Node) -> Value:
    dtype = numpy_name(ir.DataType(node.attributes["to"].as_int()))
    return cast(context, context.tensor(node, 0), dtype)


@converts("CastLike")
def _cast_like(context: Context, node: ir.Node) -> Value:
    dtype, data = dtype_of(context.tensor(node, 1)), context.value(node, 0)
    if isinstance(data, np.ndarray) and "float8" not in dtype + data.dtype.name:
        return data.astype(dtype)
    return cast(context, context.tensor(node, 0), dtype)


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
        _refuse_zero_divisor(context, node)
    inputs = _division_inputs(context, node) if node.op_type == "Div" else _inputs(context, node)
    return through_tvm(context, node, _aligned(context, inputs))


def _hidden(context: Context, constant: Array) -> Expr:
    """As a weight, whose value TVM cannot see."""
    return context.call(context.weights.add(constant), [], constant.shape, constant.dtype.name)


def _division_inputs(context: Context, node: ir.Node) -> list[Expr]:
    """TVM refuses a literal divisor of zero, even a float."""
    (dividend, divisor), known = _inputs(context, node), context.value(node, 1)
    has_zero = isinstance(known, np.ndarray) and not known.all()
    return [dividend, _hidden(context, np.asarray(known)) if has_zero else divisor]


@converts("Max", "Min")
def _extreme(context: Context, node: ir.Node) -> Value:
    pick = relax.op.maximum if node.op_type == "Max" else relax.op.minimum
    tensors = _aligned(context, _inputs(context, node))
    result = functools.reduce(pick, tensors)
    for tensor in tensors:
        if "float" in dtype_of(tensor):  # TVM's comparison would drop a NaN
            result = relax.op.where(relax.op.isnan(widened(context, tensor)), tensor, result)
    return result


@converts("Pow")
def _pow(context: Context, node: ir.Node) -> Value:
    (base, exponent), known = _aligned(context, _inputs(context, node)), context.value(node, 1)
    if isinstance(known, np.ndarray) and known.size == 1:
        if known.ndim <= len(shape_of(base)) and known.item() in _MULTIPLIED:
            return functools.reduce(relax.op.multiply, [base] * int(known.item()))
        # TVM prints a warning for each literal exponent from 3 up.
        exponent = _hidden(context, known)
    wide = dtype_of(widened(context, base)) if "float" in dtype_of(base) else "float64"
    power = relax.op.power(cast(context, base, wide), cast(context, exponent, wide))
    return cast(context, context.emit(power), dtype_of(base))


@converts("Mod")
def _mod(context: Context, node: ir.Node) -> Value:
    dividend, divisor = _aligned(context, _division_inputs(context, node))
    is_integer = "int" in dtype_of(divisor)
    if is_integer and isinstance(context.value(node, 1), np.ndarray):
        _refuse_zero_divisor(context, node)
    elif is_integer:
        for size in sizes_of(context, node, 1, "an integer divisor"):
            context.refuse(expression(size) <= 0, "the divisor {} is not positive", size)
    if is_integer or node.attributes.get_int("fmod") == 1:
        return through_tvm(context, node, [dividend, divisor])[0]
    # TVM's floor_mod divides first, which loses large quotients and infinite divisors.
    op, zero = relax.op, relax.const(0, dtype_of(divisor))
    rest = context.emit(op.mod(dividend, divisor))
    wrong_sign = op.less(op.multiply(op.sign(rest), divisor), zero)
    return op.where(wrong_sign, op.add(rest, divisor), rest)


def _refuse_zero_divisor(context: Context, node: ir.Node) -> None:
    """Dividing an integer by zero would kill the process."""
    divisor = context.value(node, 1)
    if not isinstance(divisor, np.ndarray):
        raise GqaError("an integer divisor must be a constant")
    if not divisor.all():
        raise GqaError("it divides by zero")


@converts("MatMul")
def _matmul(context: Context, node: ir.Node) -> Value:
    left, right = _inputs(context, node)
    return matrix_product(context, left, right, context.value(node, 1))


def matrix_product(context: Context, left: Expr, right: Expr, matrix: Value | None) -> Expr:
    """`matrix` is the right operand as the graph holds it."""
    left, right = _aligned(context, [left, right], own_axes=2)
    depth = shape_of(right)[-min(2, len(shape_of(right)))]
    left = context.conform(left, [*shape_of(left)[:-1], depth], "the left operand")
    if isinstance(matrix, np.ndarray) and matrix.ndim == 2 and matrix.size > INLINE_ELEMENTS:
        return context.emit(relax.op.matmul(left, right))  # Linear sums in float32
    result = context.emit(relax.op.matmul(widened(context, left), widened(context, right)))
    return cast(context, result, dtype_of(left))


@converts("Gemm")
def _gemm(context: Context, node: ir.Node) -> Value:
    def operand(index: int, flag: str) -> Expr:
        value = context.value(node, index)
        rank = value.ndim if isinstance(value, np.ndarray) else context.tensor(node, index).ty.ndim
        if rank < 2 or not node.attributes.get_int(flag, 0):
            return context.tensor(node, index)
        axes = [*range(rank - 2), rank - 1, rank - 2]
        if isinstance(value, np.ndarray):  # stays a weight, so that it is packed
            return context.materialized(value.transpose(axes))
        return context.emit(relax.op.permute_dims(context.tensor(node, index), axes))

    left, right, addend = operand(0, "transA"), operand(1, "transB"), context.tensor(node, 2)
    if len(shape_of(right)) != 2 or "float" not in dtype_of(right):
        raise GqaError("B must be a floating-point matrix")
    alpha, beta = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    result = scaled(context, matrix_product(context, left, right, context.value(node, 1)), alpha)
    if addend is None or beta == 0:
        return result
    return relax.op.add(result, broadcast_onto(context, scaled(context, addend, beta), result))


def scaled(context: Context, data: Expr, factor: float) -> Expr:
    if factor == 1:
        return data
    return context.emit(
        relax.op.multiply(data, context.materialized(np.array(factor, dtype_of(data))))
    )


def broadcast_onto(context: Context, operand: Expr, data: Expr) -> Expr:
    """The operand, ready to be combined with data whose shape it may not enlarge."""
    shape, own = shape_of(data), shape_of(operand)
    if len(own) > len(shape):
        raise GqaError(f"an operand has rank {len(own)}, above {len(shape)}")
    wanted = []
    for have, want in zip(own, shape[len(shape) - len(own) :], strict=True):
        misfit = tirx.all(expression(have) != expression(want), expression(have) != 1)
        context.refuse(misfit, "the size {} does not broadcast to {}", have, want)
        wanted.append(have if provably_equal(have, 1) else want)
    return expanded(context, operand, wanted)


@converts("Sum")
def _sum(context: Context, node: ir.Node) -> Value:
    return functools.reduce(relax.op.add, _aligned(context, _inputs(context, node)))


@converts("Concat")
def _concat(context: Context, node: ir.Node) -> list[Value]:
    tensors, axis = _inputs(context, node), node.attributes["axis"].as_int()
    # A static size, where any input has one, is worth more to the nodes that follow.
    columns = zip(*map(shape_of, tensors), strict=True)
    shape = [next((n for n in sizes if isinstance(n, int)), sizes[0]) for sizes in columns]
    for i, tensor in enumerate(tensors):
        shape[axis] = shape_of(tensor)[axis]
        tensors[i] = context.conform(tensor, shape, f"input {i}")
    return through_tvm(context, node, tensors)
