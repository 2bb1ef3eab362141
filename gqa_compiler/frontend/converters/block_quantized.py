"""Block-quantized weights: com.microsoft's MatMulNBits and GatherBlockQuantized."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import MICROSOFT, interface_faults
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.gather import gathered, index_type
from gqa_compiler.frontend.loader.cuda_layout import SM80, SM90, in_plain_order
from gqa_compiler.frontend.rewrites.products.quantized_products import WHOLE_INPUT
from gqa_compiler.ir.block_layout import BlockFormat, pack_codes, unpack_codes
from gqa_compiler.ir.extents import dtype_of, shape_of
from gqa_compiler.ir.ops.linear import QuantizedLinear
from gqa_compiler.ir.ops.lookup import QuantizedLookup
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.ir.weights import Array
from gqa_compiler.support.dtypes import FLOAT_TYPES
from gqa_compiler.support.errors import GqaError

BITS = (2, 4, 8)
INT8_INPUT = 4  # the accuracy_level that allows it
# Longer blocks are stored as several with one scale, so that a block fits the kernels' steps.
_LONGEST_BLOCK = 128


def _integers(*names: str) -> dict[str, ir.AttributeType]:
    return dict.fromkeys(names, ir.AttributeType.INT)


def _format_faults(node: ir.Node, default_block: int) -> list[str]:
    bits, block = (
        node.attributes.get_int("bits", 4),
        node.attributes.get_int("block_size", default_block),
    )
    faults = [] if bits in BITS else [f"bits={bits} is not one of {BITS}"]
    if block < 16 or block & (block - 1):
        faults.append(f"block_size={block} is not a power of two from 16 up")
    return faults


def _check_matmul(node: ir.Node) -> list[str]:
    names = _integers("K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked")
    if faults := interface_faults(node, names, inputs=6, required=[0, 1, 2], outputs=[0]):
        return faults
    faults = [f"{name} must be at least 1" for name in "KN" if node.attributes.get_int(name, 0) < 1]
    if (layout := node.attributes.get_int("weight_prepacked", 0)) not in (0, SM80, SM90):
        faults.append(f"weight_prepacked={layout} is not a known layout")
    return faults + _format_faults(node, default_block=0)


def _rows(array: Array, rows: tuple[int, ...], width: int, label: str) -> Array:
    if array.size != math.prod(rows) * width:
        shape = " x ".join(map(str, (*rows, width)))
        raise GqaError(f"{label} has {array.size} elements, not {shape}")
    return array.reshape(*rows, width)


def stored_blocks(
    context: Context,
    codes: Array,
    scales: Array,
    zeros: Array | None,
    bits: int,
    block: int,
    depth: int,
    *,
    keep_zeros: bool = False,
) -> tuple[Expr, BlockFormat]:
    """`codes` has a row for each column, of one matrix or of a stack of them.

    Zero points of uint8 are packed as the codes are. Unless they are kept, the usual ones are
    not stored.
    """
    columns, blocks = codes.shape[:-1], -(-depth // block)
    if scales.dtype.name not in FLOAT_TYPES:
        raise GqaError(f"the scales are {scales.dtype.name}, not {' or '.join(FLOAT_TYPES)}")
    per_block = [_rows(scales, columns, blocks, "scales")]
    if zeros is not None and zeros.dtype == np.uint8:
        packed = _rows(zeros, columns, -(-blocks * bits // 8), "zero_points")
        zeros = unpack_codes(packed, bits)[..., :blocks]
    if zeros is None and (keep_zeros or bits == 2):
        zeros = np.full((*columns, blocks), 1 << (bits - 1))
    if bits == 2:
        codes, bits = pack_codes(unpack_codes(codes, bits), 4), 4
    if zeros is not None and (keep_zeros or (zeros != 1 << (bits - 1)).any()):
        per_block.append(_rows(zeros, columns, blocks, "zero_points").astype(np.float32))
    form = BlockFormat(bits, min(block, _LONGEST_BLOCK), scales.dtype.name, len(per_block) == 2)
    if form.block < block:
        picks = np.arange(form.blocks(depth)) * form.block // block
        per_block = [values[..., picks] for values in per_block]
    weight = context.weights.add_quantized(form, codes, *per_block)
    return context.alias(weight, codes.shape, "uint8"), form


def _constants(context: Context, node: ir.Node, *indices: int) -> tuple[Array, Array, Array | None]:
    codes, scales, zeros = (context.constant(node, index) for index in indices)
    assert codes is not None and scales is not None
    return codes, scales, zeros


def _block_order(groups: Array, depth: int, block: int) -> Array | None:
    """The steps of the depth, sorted by the block that g_idx gives each. None if they are."""
    groups, steps = groups.reshape(-1)[:depth], np.arange(depth)
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], steps // block):
        raise GqaError("g_idx must put block_size elements in each block but the last")
    return None if np.array_equal(order, steps) else order


@converts("MatMulNBits", domain=MICROSOFT, check=_check_matmul)
def _matmul(context: Context, node: ir.Node) -> Value:
    depth, width, block = (node.attributes[name].as_int() for name in ("K", "N", "block_size"))
    bits, (codes, scales, zeros) = (
        node.attributes.get_int("bits", 4),
        _constants(context, node, 1, 2, 3),
    )
    x, bias = context.tensor(node, 0), context.tensor(node, 5)
    if codes.dtype != np.uint8 or dtype_of(x) != scales.dtype.name:
        raise GqaError("B must be uint8, and the scales must have the type of A")
    codes = _rows(codes, (width,), -(-depth // block) * block * bits // 8, "B")
    if layout := node.attributes.get_int("weight_prepacked", 0):
        codes = in_plain_order(codes, width, bits, layout)
    *outer, _ = shape_of(x)
    x = context.conform(x, [*outer, depth], "A")
    groups = context.constant(node, 4)
    if groups is not None and (order := _block_order(groups, depth, block)) is not None:
        x = gathered(context, x, context.materialized(order), len(outer))
        codes = pack_codes(unpack_codes(codes, bits)[:, order], bits)
    weight, form = stored_blocks(context, codes, scales, zeros, bits, block, depth)
    # With g_idx, ONNX Runtime never rounds the input.
    int8_input = groups is None and node.attributes.get_int("accuracy_level", 0) == INT8_INPUT
    op = QuantizedLinear(
        depth,
        width,
        form.dtype,
        form.dtype,
        form=form,
        int8_input=int8_input,
        whole_input=WHOLE_INPUT in node.meta,
    )
    result = context.emit(op(x, weight))
    return result if bias is None else relax.op.add(result, context.conform(bias, [width], "bias"))


def _check_gather(node: ir.Node) -> list[str]:
    names = _integers("bits", "block_size", "gather_axis", "quantize_axis")
    faults = interface_faults(node, names, inputs=4, required=[0, 1, 2], outputs=[0])
    return faults or _format_faults(node, default_block=128)


@converts("GatherBlockQuantized", domain=MICROSOFT, check=_check_gather)
def _gather(context: Context, node: ir.Node) -> Value:
    data, scales, zeros = _constants(context, node, 0, 2, 3)
    indices, given = context.tensor(node, 1), node.attributes
    bits, block = given.get_int("bits", 4), given.get_int("block_size", 128)
    gather_axis, quantize_axis = (
        axis_of(given.get_int(name, default), data.ndim)
        for name, default in [("gather_axis", 0), ("quantize_axis", 1)]
    )
    if data.dtype.name not in ("uint8", "int4", "uint4"):
        raise GqaError(f"data of {data.dtype.name} is not supported")
    if data.dtype != np.uint8:
        # Whole elements, with a default zero point of 0. Signed ones are moved up to be unsigned.
        bits, offset = 4, np.float32(8 * (data.dtype.name == "int4"))
        zeros = (
            np.zeros(scales.shape, np.float32) if zeros is None else zeros.astype(np.float32)
        ) + offset
        unpacked = (data.astype(np.int8) + int(offset)).view(np.uint8)
    if (data.ndim, gather_axis, quantize_axis) == (2, 0, 1):
        width = data.shape[1] * (8 // bits if data.dtype == np.uint8 else 1)
        codes = data if data.dtype == np.uint8 else pack_codes(unpacked, 4)
        weight, form = stored_blocks(context, codes, scales, zeros, bits, block, width)
        lookup = QuantizedLookup(len(data), width, form.dtype, index_type(indices), form)
        return lookup(weight, indices)
    # No language model has other axes, so these tables are simply dequantized.
    if data.dtype == np.uint8:
        unpacked = unpack_codes(data, bits)
        zeros = (
            np.full(scales.shape, 1 << (bits - 1)) if zeros is None else unpack_codes(zeros, bits)
        )
    assert zeros is not None
    blocks = np.arange(unpacked.shape[quantize_axis]) // block
    zero, scale = (x.take(blocks, quantize_axis).astype(np.float32) for x in (zeros, scales))
    table = ((unpacked - zero) * scale).astype(scales.dtype)
    return gathered(context, context.materialized(table), indices, gather_axis)
