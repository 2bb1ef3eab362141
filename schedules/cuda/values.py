"""Opens the sealed operations on a graph's values, so that nvcc computes just what they say."""

from __future__ import annotations

from tvm import ir, tirx
from tvm.ir import Expr

from gqa_compiler.ir import values

_ROUNDED_PRODUCTS = {"float32": "__fmul_rn", "float64": "__dmul_rn"}  # never fused with a sum


def opened(call: ir.Call) -> Expr:
    return values.opened(call, _apply)


def _apply(name: str, *operands: Expr) -> Expr:
    dtype = values.element_type(operands[0])
    if name == "Mul" and dtype in _ROUNDED_PRODUCTS:
        return tirx.call_pure_extern(dtype, _ROUNDED_PRODUCTS[dtype], *operands)
    if name not in ("Add", "Sub", "Mul") or "int" not in dtype:
        return values.plain(name, *operands)
    # In C++ only unsigned integers wrap around, and short ones are computed as int.
    unsigned = f"uint{max(operands[0].ty.dtype.bits, 32)}"
    return tirx.Cast(dtype, values.plain(name, *(tirx.Cast(unsigned, x) for x in operands)))
