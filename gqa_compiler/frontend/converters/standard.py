"""Elementwise operators, products and joins, as Relax operators."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr, GenericConst

from gqa_compiler.frontend.conversion.context import INLINE_ELEMENTS, Context, Value
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.folding import converted, factor_count
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.reshaping import broadcast_shape, expanded
from gqa_compiler.ir.elementwise import rounded
from gqa_compiler.ir.extents import dtype_of, provably_equal, shape_of
from gqa_compiler.ir.sizes.facts import equals
from gqa_compiler.support.dtypes import HALVES
from gqa_compiler.support.errors import GqaError

_UNARY = {
    "Ceil": relax.op.ceil, "Cos": relax.op.cos, "Exp": relax.op.exp, "Floor": relax.op.floor,
    "Log": relax.op.log, "Neg": relax.op.negative, "Not": relax.op.logical_not,
    "Relu": relax.op.nn.relu, "Sigmoid": relax.op.sigmoid, "Sin": relax.op.sin,
    "Sqrt": relax.op.sqrt, "Tanh": relax.op.tanh, "Abs": relax.op.abs,
}  # fmt: skip
_BROADCASTING = {
    "Add": relax.op.add, "Sub": relax.op.subtract, "Mul": relax.op.multiply,
    "And": relax.op.logical_and, "Or": relax.op.logical_or, "Xor": relax.op.logical_xor,
    "Less": relax.op.less, "LessOrEqual": relax.op.less_equal, "Greater": relax.op.greater,
    "GreaterOrEqual": relax.op.greater_equal, "Where": relax.op.where,
}  # fmt: skip
_VARIADIC = {"Max": relax.op.maximum, "Min": relax.op.minimum, "Sum": relax.op.add}


def _inputs(context: Context, node: ir.Node) -> list[Expr]:
    tensors = [context.tensor(node, i) for i in range(len(node.inputs))]
    if any(dtype_of(tensor).startswith("float8") for tensor in tensors):
        raise GqaError("it cannot compute with float8")
    return tensors


@converts(*_UNARY)
def _unary(context: Context, node: ir.Node) -> Value:
    return _UNARY[node.op_type](*_inputs(context, node))


@converts("Identity")
def _identity(context: Context, node: ir.Node) -> Value:
    return _inputs(context, node)[0]


@converts("Reciprocal")
def _reciprocal(context: Context, node: ir.Node) -> Value:
    return relax.op.divide(relax.const(1, context.dtype(node, 0)), *_inputs(context, node))


@converts("IsNaN")
def _is_nan(context: Context, node: ir.Node) -> Value:
    return relax.op.isnan(widened(context, context.tensor(node, 0)))


@converts("Erf")
def _erf(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    if "float" not in dtype_of(data):
        raise GqaError("its input must be floating-point")
    return cast(context, context.emit(relax.op.erf(widened(context, data))), dtype_of(data))


@converts("Transpose")
def _transpose(context: Context, node: ir.Node) -> Value:
    (data,) = _inputs(context, node)
    axes = range(len(shape_of(data)))
    order = list(node.attributes.get_ints("perm", axes[::-1]))
    if sorted(order) != list(axes):
        raise GqaError(f"perm={order} is not an order of {len(axes)} axes")
    return relax.op.permute_dims(data, order) if len(axes) > 1 else data


def cast(context: Context, data: Expr, dtype: str) -> Expr:
    if "float8" in dtype + dtype_of(data):
        raise GqaError("it cannot compute with float8")
    if dtype == dtype_of(data):
        return data
    if isinstance(data, GenericConst):
        return context.materialized(converted(data.value.numpy(), dtype))
    if "float" in dtype_of(data) and "int" in dtype:
        return _truncated(context, widened(context, data), dtype)
    return context.emit(relax.op.astype(data, dtype))


def _truncated(context: Context, data: Expr, dtype: str) -> Expr:
    """ONNX and LLVM leave a float that does not fit undefined. This is what x86 makes of it."""
    bits = max(np.iinfo(dtype).bits, 32)
    half = tirx.const(2.0 ** (bits - 1), dtype_of(data))

    def element(source: te.Tensor, *index: Expr) -> Expr:
        x = source(*index)
        signed = tirx.Select(tirx.abs(x) < half, x, -half).astype(f"int{bits}").astype(dtype)
        if dtype != f"uint{bits}":
            return signed
        is_large = tirx.all(x >= half, x < half + half)
        return tirx.Select(is_large, tirx.Select(is_large, x, half).astype(dtype), signed)

    return context.compute(shape_of(data), element, data)


def widened(context: Context, data: Expr) -> Expr:
    """16-bit floats as float32. A float16 sum stops growing at 2,048 ones."""
    return cast(context, data, "float32" if dtype_of(data).endswith("float16") else dtype_of(data))


@converts("Cast")
def _cast(context: Context, node: ir.Node) -> Value:
    dtype = numpy_name(ir.DataType(node.attributes["to"].as_int()))
    return _cast_input(context, node, dtype)


@converts("CastLike")
def _cast_like(context: Context, node: ir.Node) -> Value:
    dtype, data = dtype_of(context.tensor(node, 1)), context.value(node, 0)
    if isinstance(data, np.ndarray) and "float8" not in dtype + data.dtype.name:
        return converted(data, dtype)
    return _cast_input(context, node, dtype)


def _cast_input(context: Context, node: ir.Node, dtype: str) -> Expr:
    """As in ONNX Runtime, a cast to 16 bits surely rounds only if another cast reads it."""
    data, source = context.tensor(node, 0), node.inputs[0]
    before = source.producer() if source is not None else None
    is_narrowed = (
        before is not None
        and before.op_type in ("Cast", "CastLike")
        and dtype_of(data) in HALVES
        and dtype_of(data) not in (dtype, context.dtype(before, 0))
    )
    return cast(context, context.emit(rounded(data)) if is_narrowed else data, dtype)


def aligned(context: Context, tensors: Sequence[Expr], own_axes: int = 0) -> list[Expr]:
    """Relax broadcasts only sizes that it can prove equal or 1. The others are expanded here."""
    shapes = [shape_of(t)[: max(len(shape_of(t)) - own_axes, 0)] for t in tensors]
    common = broadcast_shape(context, *shapes)
    results = []
    for tensor, shape in zip(tensors, shapes, strict=True):
        pairs = zip(shape, common[len(common) - len(shape) :], strict=True)
        wanted = [have if provably_equal(have, 1) else want for have, want in pairs]
        results.append(expanded(context, tensor, wanted + shape_of(tensor)[len(shape) :]))
    return results


@converts(*_BROADCASTING)
def _broadcasting(context: Context, node: ir.Node) -> Value:
    return _BROADCASTING[node.op_type](*aligned(context, _inputs(context, node)))


@converts("Equal")
def _equal(context: Context, node: ir.Node) -> Value:
    operands = aligned(context, _inputs(context, node))
    if context.dtype(node, 0) == "bool":
        return relax.op.logical_not(relax.op.logical_xor(*operands))
    return relax.op.equal(*operands)


@converts(*_VARIADIC)
def _variadic(context: Context, node: ir.Node) -> Value:
    return functools.reduce(_VARIADIC[node.op_type], aligned(context, _inputs(context, node)))


@converts("Pow")
def _pow(context: Context, node: ir.Node) -> Value:
    (base, exponent), known = aligned(context, _inputs(context, node)), context.value(node, 1)
    if isinstance(known, np.ndarray) and (factors := factor_count(len(shape_of(base)), known)):
        return functools.reduce(relax.op.multiply, [base] * factors)
    wide = dtype_of(widened(context, base)) if "float" in dtype_of(base) else "float64"
    power = relax.op.power(cast(context, base, wide), cast(context, exponent, wide))
    return cast(context, context.emit(power), dtype_of(base))


@converts("MatMul")
def _matmul(context: Context, node: ir.Node) -> Value:
    left, right = _inputs(context, node)
    return matrix_product(context, left, right, context.value(node, 1))


def matrix_product(context: Context, left: Expr, right: Expr, matrix: Value | None) -> Expr:
    """`matrix` is the right operand as the graph holds it."""
    if not shape_of(left) or not shape_of(right):
        raise GqaError("an operand is a scalar")
    left, right = aligned(context, [left, right], own_axes=2)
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
    wide = widened(context, data)  # the factor is a float32
    product = relax.op.multiply(wide, context.materialized(np.array(factor, dtype_of(wide))))
    return cast(context, context.emit(product), dtype_of(data))


def broadcast_onto(context: Context, operand: Expr, data: Expr) -> Expr:
    """The operand, ready to be combined with data whose shape it may not enlarge."""
    shape, own = shape_of(data), shape_of(operand)
    if len(own) > len(shape):
        raise GqaError(f"an operand has rank {len(own)}, above {len(shape)}")
    wanted = []
    for have, want in zip(own, shape[len(shape) - len(own) :], strict=True):
        size, full = context.sizes(have, want)
        fits = equals(size, full), equals(size, 1)
        context.facts.check(fits, "the size {} does not broadcast to {}", size, full)
        wanted.append(have if provably_equal(have, 1) else want)
    return expanded(context, operand, wanted)


@converts("Mean")
def _mean(context: Context, node: ir.Node) -> Value:
    terms = aligned(context, [widened(context, tensor) for tensor in _inputs(context, node)])
    total = functools.reduce(relax.op.add, terms)
    count = relax.const(len(terms), dtype_of(terms[0]))
    return cast(context, context.emit(relax.op.divide(total, count)), context.dtype(node, 0))


@converts("Dropout")
def _dropout(context: Context, node: ir.Node) -> Value:
    if (training := context.constant(node, 2)) is not None and training.any():
        raise GqaError("training_mode is not supported")
    data = context.tensor(node, 0)
    everything = expanded(context, relax.const(True), shape_of(data))
    return [data, everything if context.opset >= 10 else None]


@converts("Concat")
def _concat(context: Context, node: ir.Node) -> Value:
    tensors, shape = _inputs(context, node), context.output_shape(node)
    axis = node.attributes["axis"].as_int() % len(shape)
    for i, tensor in enumerate(tensors):
        shape[axis] = shape_of(tensor)[axis]
        tensors[i] = context.view(tensor, shape)
    return relax.op.concat(tensors, axis)
