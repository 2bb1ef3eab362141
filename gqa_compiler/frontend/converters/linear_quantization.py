"""The standard's quantization operators. The rewrite quantized_products takes large products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from tvm import relax, te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import broadcast_onto, cast, matrix_product
from gqa_compiler.ir.extents import dtype_of, expression, product, provably_equal, shape_of
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import GqaError

Formula = Callable[[Expr, Expr, Expr], Expr]  # of an element, its scale and its zero point


def _elementwise(context: Context, node: ir.Node, zero_type: str, formula: Formula) -> Expr:
    """The scale and zero point serve the whole tensor, one index of an axis, or a block of it."""
    data, scale, zero = (context.tensor(node, i) for i in range(3))
    shape, block = shape_of(data), node.attributes.get_int("block_size", 0)
    if block < 0:
        raise GqaError(f"block_size={block} is negative")
    axis, wanted = 0, []
    if block or not provably_equal(product(shape_of(scale)), 1):
        axis = axis_of(node.attributes.get_int("axis", 1), len(shape))
        blocks = tirx.ceildiv(expression(shape[axis]), expression(block or 1))
        wanted = [*shape[:axis], product([blocks]), *shape[axis + 1 :]] if block else [shape[axis]]

    def fitted(tensor: Expr, label: str) -> Expr:
        if wanted:
            return context.conform(tensor, wanted, label)
        context.require_equal(product(shape_of(tensor)), 1, label + " has {} elements, not {}")
        return context.view(tensor, [])

    def element(*arguments: Expr) -> Expr:
        x, scales, *zeros = (a for a in arguments if isinstance(a, te.Tensor))
        index = list(arguments[2 + len(zeros) :])
        at = index[axis : axis + len(wanted)]
        if block:
            at = [*index[:axis], index[axis] // block, *index[axis + 1 :]]
        return formula(x(*index), scales(*at), zeros[0](*at) if zeros else tirx.const(0, zero_type))

    given = [
        fitted(scale, "the scale"),
        *([] if zero is None else [fitted(zero, "the zero point")]),
    ]
    return context.compute(shape, element, data, *given)


def _code_type(dtype: str) -> str:
    if "int" not in dtype:
        raise GqaError(f"the element type {dtype} is not supported for codes")
    return dtype


def _named_type(node: ir.Node, attribute: str, default: str) -> str:
    number = node.attributes.get_int(attribute, 0)
    return numpy_name(ir.DataType(number)) if number else default


def _code(ratio: Expr, zero: Expr, dtype: str) -> Expr:
    limits, shifted = (
        np.iinfo(dtype),
        tirx.nearbyint(ratio.astype("float32")) + zero.astype("float32"),
    )
    low, high = (tirx.const(float(limit), "float32") for limit in (limits.min, limits.max))
    # As in ONNX Runtime, a NaN gets the lowest code.
    return tirx.Select(shifted > low, tirx.Select(shifted < high, shifted, high), low).astype(dtype)


@converts("DequantizeLinear")
def _dequantize(context: Context, node: ir.Node) -> Value:
    dtype = _named_type(node, "output_dtype", dtype_of(context.tensor(node, 1)))

    def formula(code: Expr, scale: Expr, zero: Expr) -> Expr:
        steps = code.astype("float32") - zero.astype("float32")
        return (steps * scale.astype("float32")).astype(dtype)

    return _elementwise(context, node, _code_type(dtype_of(context.tensor(node, 0))), formula)


@converts("QuantizeLinear")
def _quantize(context: Context, node: ir.Node) -> Value:
    zero = context.tensor(node, 2)
    dtype = _code_type(
        _named_type(node, "output_dtype", "uint8" if zero is None else dtype_of(zero))
    )
    # As in ONNX Runtime, a 16-bit scale does not make the division less precise.
    precision = _named_type(node, "precision", "float32")

    def formula(x: Expr, scale: Expr, zero: Expr) -> Expr:
        return _code(x.astype(precision) / scale.astype(precision), zero, dtype)

    return _elementwise(context, node, dtype, formula)


def _range_end(x: te.Tensor, sign: float) -> te.Tensor:
    """The matrix's furthest element on this side of zero, or zero.

    Positive floats are ordered as their bits are, and LLVM vectorises only a maximum of integers.
    """
    furthest = te.comm_reducer(lambda a, b: tirx.Max(a, b), lambda _: tirx.const(0, "int32"))
    row, column = (te.reduce_axis((0, size)) for size in x.shape)
    of_rows = te.compute(
        x.shape[:1], lambda i: furthest(tirx.reinterpret("int32", x[i, column] * sign), axis=column)
    )
    of_all = te.compute([], lambda: furthest(of_rows[row], axis=row))
    return te.compute([], lambda: tirx.reinterpret("float32", of_all()) * sign)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(context: Context, node: ir.Node) -> list[Value]:
    data = context.tensor(node, 0)
    if dtype_of(data) != "float32":
        raise GqaError(f"its input is {dtype_of(data)}, not float32")
    rows = context.view(data, [product(shape_of(data)[:-1]), product(shape_of(data)[-1:])])
    low, high = (context.builder.emit_te(_range_end, rows, sign) for sign in (-1.0, 1.0))

    def step(low: te.Tensor, high: te.Tensor) -> Expr:
        return tirx.Select(high() > low(), (high() - low()) / 255.0, tirx.const(1, "float32"))

    def origin(low: te.Tensor, scale: te.Tensor) -> Expr:
        return _code(-low() / scale(), tirx.const(0, "uint8"), "uint8")

    def element(x: te.Tensor, scale: te.Tensor, zero: te.Tensor, *index: Expr) -> Expr:
        return _code(x(*index) / scale(), zero(), "uint8")

    scale = context.compute([], step, low, high)
    zero = context.compute([], origin, low, scale)
    return [context.compute(shape_of(data), element, data, scale, zero), scale, zero]


@converts("MatMulInteger")
def _integer_product(context: Context, node: ir.Node) -> Value:
    def steps(side: int) -> Expr:
        codes, zero = (
            cast(context, context.tensor(node, side), "int32"),
            context.tensor(node, side + 2),
        )
        if zero is None:
            return codes
        if side == 0 and len(shape_of(zero)) == 1 < len(shape_of(codes)):  # one for each row
            zero = context.view(zero, [*shape_of(zero), 1])
        zero = broadcast_onto(context, cast(context, zero, "int32"), codes)
        return context.emit(relax.op.subtract(codes, zero))

    return matrix_product(context, steps(0), steps(1), None)
