"""Turns the standard's products with quantized weights into MatMulNBits, so they stay small."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.frontend.rewrites.analysis.views import KERNEL_FLOATS
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import made_by, operand, operator, optional, used_once
from gqa_compiler.support.errors import Unproven

QUANTIZED_FORMS = ("DequantizeLinear", "MatMulInteger")
WHOLE_INPUT = "whole input"  # marks a MatMulNBits whose input holds only values of int8
_CODE_TYPES = (ir.DataType.INT4, ir.DataType.UINT4, ir.DataType.INT8, ir.DataType.UINT8)
_BLOCK = 128  # where a whole column has one scale

Array = NDArray[Any]


def quantized_products(rewriter: Rewriter) -> None:
    rewriter.each(["MatMul"], lambda node: _dequantized(rewriter, node), "weights made float")
    rewriter.each(["MatMulInteger"], lambda node: _integer(rewriter, node), "left to plain loops")


def _dequantized(rewriter: Rewriter, node: ir.Node) -> str | None:
    weight = optional(node, 1)
    turn = made_by(weight, "Transpose")
    source = made_by(operand(turn, 0) if turn else weight, "DequantizeLinear")
    if source is None or rewriter.tensors.constant(operand(source, 0)) is None:
        return None
    if source in rewriter.tensors.malformed or (turn and turn in rewriter.tensors.malformed):
        return None
    codes, scales = _matrix(rewriter, operand(source, 0)), _constant(rewriter, operand(source, 1))
    zeros = _zero_points(rewriter, optional(source, 2), codes, scales.shape)
    if (
        scales.dtype not in KERNEL_FLOATS
        or rewriter.tensors.dtype(source.outputs[0]) != scales.dtype
    ):
        raise Unproven("the scales do not have the type of the result")
    if turn is not None and tuple(turn.attributes.get_ints("perm", (1, 0))) != (1, 0):
        raise Unproven("the Transpose does not swap the weight's axes")
    depth_axis, block = int(turn is not None), source.attributes.get_int("block_size", 0)
    along_depth = source.attributes.get_int("axis", 1) in (depth_axis, depth_axis - 2)
    if (block or scales.size > 1) and along_depth != bool(block):
        raise Unproven("the scales vary along the wrong axis")
    if block and (block < 16 or block & (block - 1)):
        raise Unproven(f"block_size={block} is not a power of two from 16 up")
    result = _product(rewriter, operand(node, 0), codes, scales, zeros, depth_axis, block)
    rewriter.replace(node.outputs[0], result)
    return "its weights stay quantized"


def _integer(rewriter: Rewriter, node: ir.Node) -> str:
    """The sum is taken in float32, so only a result that is cast to float32 will do."""
    build, sums = rewriter.build, node.outputs[0]
    user = next(iter(sums.uses())).node if used_once(sums) else None
    if (
        not user
        or operator(user) != "Cast"
        or rewriter.tensors.dtype(user.outputs[0]) != ir.DataType.FLOAT
    ):
        raise Unproven("its result is not cast to float32")
    codes = _matrix(rewriter, operand(node, 1))
    zeros = _zero_points(rewriter, optional(node, 3), codes, None)
    middle = build.constant(_middle(rewriter.tensors.dtype(operand(node, 0))), ir.DataType.FLOAT)
    shift = middle
    if (zero := optional(node, 2)) is not None:
        if [size.constant for size in rewriter.tensors.shape(zero)] not in ([], [1]):
            raise Unproven("its input has several zero points")
        shift = build.op("Sub", middle, build.cast(zero, ir.DataType.FLOAT))
    # x - zero can need nine bits. x - middle fits int8, and the rest adds the same to every row.
    signed = build.op("Sub", build.cast(operand(node, 0), ir.DataType.FLOAT), middle)
    ones = ir.Tensor(np.ones(zeros.shape, np.float32))
    result = _product(rewriter, signed, codes, ones, zeros, 0, 0)
    if product := result.producer():
        product.meta[WHOLE_INPUT] = True
    rest = build.op("Mul", shift, build.weight(_column_sums(codes, zeros)))
    rewriter.replace(user.outputs[0], build.op("Add", result, rest))
    return "its weights stay quantized"


def _middle(dtype: ir.DataType) -> int:
    if dtype not in (ir.DataType.INT8, ir.DataType.UINT8):
        raise Unproven("its input is not of 8-bit integers")
    return 0 if dtype.is_signed() else 128


def _column_sums(codes: ir.TensorProtocol, zeros: Array) -> ir.LazyTensor:
    depth, width = codes.shape.numpy()

    def read() -> ir.TensorProtocol:
        sums = codes.numpy().sum(0, np.int64) - depth * zeros.astype(np.int64)
        return ir.Tensor(sums.astype(np.float32))

    return ir.LazyTensor(read, ir.DataType.FLOAT, ir.Shape([width]))


def _constant(rewriter: Rewriter, value: ir.Value) -> ir.TensorProtocol:
    if (tensor := rewriter.tensors.constant(value)) is None:
        raise Unproven("a weight, scale or zero point is not a constant")
    return tensor


def _matrix(rewriter: Rewriter, value: ir.Value) -> ir.TensorProtocol:
    codes = _constant(rewriter, value)
    if codes.dtype not in _CODE_TYPES or len(codes.shape) != 2 or not codes.size:
        raise Unproven("the weight is not a matrix of 4-bit or 8-bit integers")
    return codes


def _zero_points(
    rewriter: Rewriter, value: ir.Value | None, codes: ir.TensorProtocol, shape: Any
) -> Array:
    if value is None:
        return np.zeros(tuple(shape or ()), codes.dtype.numpy())
    if (zeros := _constant(rewriter, value)).dtype != codes.dtype:
        raise Unproven("the zero points do not have the weight's type")
    return zeros.numpy()


def _product(
    rewriter: Rewriter,
    x: ir.Value,
    codes: ir.TensorProtocol,
    scales: ir.TensorProtocol,
    zeros: Array,
    depth_axis: int,
    block: int,
) -> ir.Value:
    """With a `block` of 0, there is one scale, or one for each column."""
    sizes, bits = codes.shape.numpy(), codes.dtype.bitwidth
    depth, width, step = sizes[depth_axis], sizes[1 - depth_axis], min(block or _BLOCK, _BLOCK)
    blocks = -(-depth // step)

    def by_column(array: Array) -> Array:
        return array if depth_axis else array.T

    def by_block(array: Array) -> Array:
        if block and array.ndim == 2 and by_column(array).shape == (width, -(-depth // block)):
            return by_column(array)[:, [k * step // block for k in range(blocks)]]
        if not block and array.shape in ((), (1,), (width,)):
            return np.broadcast_to(array.reshape(-1, 1), (width, blocks))
        raise Unproven("the scales or zero points have the wrong shape")

    def packed(rows: Array, count: int) -> Array:
        """Unsigned, with `count` in a row, as MatMulNBits stores them."""
        offset = codes.dtype.is_signed() << (bits - 1)
        unsigned = np.zeros((width, count + count * bits % 8 // bits), np.uint8)
        unsigned[:, : rows.shape[1]] = rows.astype(np.int16) + offset
        return unsigned if bits == 8 else unsigned[:, 0::2] | unsigned[:, 1::2] << 4

    def stored(read: Callable[[], Array], dtype: ir.DataType, *shape: int) -> ir.Value:
        lazy = ir.LazyTensor(lambda: ir.Tensor(read().reshape(shape)), dtype, ir.Shape(shape))
        return rewriter.build.weight(lazy)

    steps, origins = by_block(scales.numpy()), packed(by_block(zeros), blocks)
    inputs = [
        x,
        stored(
            lambda: packed(by_column(codes.numpy()), blocks * step),
            ir.DataType.UINT8,
            *(width, blocks, step * bits // 8),
        ),
        stored(lambda: steps, scales.dtype, *steps.shape),
        stored(lambda: origins, ir.DataType.UINT8, *origins.shape),
    ]
    rewriter.model.opset_imports.setdefault("com.microsoft", 1)
    settings = {"K": depth, "N": width, "bits": bits, "block_size": step}
    return rewriter.build.node("com.microsoft.MatMulNBits", inputs, 1, settings).outputs[0]
