"""Evaluates a Linear's elementwise formula on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import LOG2_E
from gqa_compiler.ops import Formula
from gqa_compiler.schedules.cpu.simd import Simd
from gqa_compiler.schedules.emit import let

# Abramowitz and Stegun, formula 7.1.26: erfc to within 1.5e-7.
_ERFC_SLOPE = 0.3275911
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _sigmoid(simd: Simd, x: Expr) -> Expr:
    return 1.0 / (simd.exp2(tirx.Min(simd.splat(126.0), x * -LOG2_E)) + 1.0)


def _gelu(simd: Simd, x: Expr) -> Expr:
    z = let(tirx.Max(x, x * -1.0) * math.sqrt(0.5))
    t = let(1.0 / (z * _ERFC_SLOPE + 1.0))
    tail = let(simd.polynomial(_ERFC_SERIES, t) * t * simd.exp2(z * z * -LOG2_E) * 0.5)
    return x * tirx.Select(x < simd.zero, tail, 1.0 - tail)


def _gelu_tanh(simd: Simd, x: Expr) -> Expr:
    # (1 + tanh(y)) / 2 is sigmoid(2y).
    return x * _sigmoid(simd, (x * x * 0.044715 + 1.0) * x * (2 * math.sqrt(2 / math.pi)))


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "divide": lambda _, a, b: a / b,
    "minimum": lambda _, a, b: tirx.Min(b, a),
    "maximum": lambda _, a, b: tirx.Max(b, a),
    "sigmoid": _sigmoid,
    "tanh": Simd.tanh,
    "relu": lambda simd, x: tirx.Max(simd.zero, x),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "cast": lambda _, x: x,
}


def evaluate(simd: Simd, formula: Formula, leaves: dict[Formula, Expr]) -> Expr:
    """leaves holds the products and the operands, and collects the formulas seen so far."""
    if formula not in leaves:
        name, *arguments = formula
        if name == "constant":
            return simd.splat(float(arguments[0]))
        leaves[formula] = let(
            _FUNCTIONS[name](simd, *(evaluate(simd, a, leaves) for a in arguments))
        )
    return leaves[formula]
