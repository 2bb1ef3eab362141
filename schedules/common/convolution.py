"""One output of a causal convolution, on vectors or scalars."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import Arithmetic
from gqa_compiler.ir.ops.stateful import CausalConvolution
from gqa_compiler.schedules.common.epilogue import evaluate

_SUM = ("product", 0)
_SILU = ("multiply", _SUM, ("sigmoid", _SUM))


def convolved(
    arithmetic: Arithmetic, op: CausalConvolution, inputs: Sequence[Expr], weights: Sequence[Expr]
) -> Expr:
    """An input for each tap, the oldest first. The weights end with any bias."""
    terms = [*weights[op.taps :], *(x * weights[tap] for tap, x in enumerate(inputs))]
    total = arithmetic.let(sum(terms[1:], terms[0]))
    return evaluate(arithmetic, _SILU if op.silu else _SUM, {_SUM: total})
