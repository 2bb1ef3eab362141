"""com.microsoft's MatMulBnb4. Its codes are not evenly spaced, so the weights are made float."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import (
    MICROSOFT,
    attribute_types,
    attribute_values,
    interface_faults,
)
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.standard import matrix_product
from gqa_compiler.ir.block_layout import unpack_codes
from gqa_compiler.ir.extents import dtype_of
from gqa_compiler.support.errors import GqaError

_DEFAULTS = {"K": 0, "N": 0, "block_size": 0, "quant_type": 1, "training_mode": 0, "transB": 1}
_FP4 = [x / 12 for x in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip
_LEVELS = {0: [*_FP4, *(-x for x in _FP4)], 1: _NF4}  # by quant_type


def _check(node: ir.Node) -> list[str]:
    if faults := interface_faults(node, attribute_types(_DEFAULTS), 3, [0, 1, 2], [0]):
        return faults
    given = attribute_values(node, _DEFAULTS)
    faults = [f"{name} must be at least 1" for name in ("K", "N", "block_size") if given[name] < 1]
    if given["quant_type"] not in _LEVELS:
        faults.append(f"quant_type={given['quant_type']} is not 0 (FP4) or 1 (NF4)")
    if given["transB"] != 1:
        faults.append("transB=0, which serves training, is not supported")
    return faults


@converts("MatMulBnb4", domain=MICROSOFT, check=_check)
def _matmul(context: Context, node: ir.Node) -> Value:
    given, x = attribute_values(node, _DEFAULTS), context.tensor(node, 0)
    packed, scales = context.constant(node, 1), context.constant(node, 2)
    assert packed is not None and scales is not None
    count, block = given["N"] * given["K"], given["block_size"]
    if packed.dtype != np.uint8 or scales.dtype.name != dtype_of(x):
        raise GqaError("B must be uint8, and absmax must have the type of A")
    if (packed.size, scales.size) != (-(-count // 2), -(-count // block)):
        raise GqaError(f"B and absmax do not hold {count} weights in blocks of {block}")
    codes = unpack_codes(packed.reshape(-1, 1), 4)[:, ::-1].reshape(-1)  # high bits first
    weights = np.array(_LEVELS[given["quant_type"]], np.float32)[codes[:count]]
    weights *= scales.repeat(min(block, count))[:count].astype(np.float32)
    matrix = weights.astype(scales.dtype, copy=False).reshape(given["N"], given["K"])
    return matrix_product(context, x, context.materialized(matrix.T), matrix.T)
