"""Routers whose shares are not a softmax of their logits."""

from __future__ import annotations

from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context
from gqa_compiler.frontend.converters.standard import cast, widened
from gqa_compiler.ir.extents import dtype_of

_JITTER = 0.01  # Phi-3.5-MoE's, which ONNX Runtime has built in


def sparse_mixer_shares(context: Context, logits: Expr) -> Expr:
    """An expert's share is its softmax among itself and those that rank just below it."""

    def shares(x: te.Tensor) -> te.Tensor:
        def total(row: Expr, expert: Expr) -> Expr:
            other = te.reduce_axis((0, x.shape[1]))
            own, rival = x[row, expert], x[row, other]
            below = tirx.any(rival < own, tirx.all(rival <= own, other.var <= expert))
            near = own - rival <= 2 * _JITTER * tirx.max(tirx.abs(rival), own)
            weight = tirx.exp(tirx.min(rival - own, 0.0))
            return te.sum(tirx.Select(tirx.all(below, near), weight, tirx.const(0.0)), axis=other)

        totals = te.compute(x.shape, total)
        return te.compute(x.shape, lambda *index: 1.0 / totals(*index))

    result = context.builder.emit_te(shares, widened(context, logits))
    return cast(context, result, dtype_of(logits))
