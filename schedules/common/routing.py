"""Which experts a row goes to, and how much each one counts, on any target.

A row goes to the experts that fewer than `chosen` others outrank. An expert's share is its weight
over the sum of the weights: of the chosen experts if the operator normalizes, else of all.
Where shares are given, they stand in for the weights, and are divided only to normalize.
"""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import LOG2_E
from gqa_compiler.schedules.common.emit import let


def _order(logit: Expr) -> Expr:
    bits = let(tirx.reinterpret("int32", logit))
    return let(tirx.Select(bits < 0, 0 - (bits & 0x7FFFFFFF), bits))


def outranks(logit: Expr, expert: Expr, other_logit: Expr, other: Expr) -> Expr:
    """Of equal logits, ONNX Runtime chooses the last. No two experts tie, even with NaN."""
    own, others = _order(logit), _order(other_logit)
    return tirx.any(own > others, tirx.all(own == others, expert > other))


def log2_weight(logit: Expr, largest: Expr) -> Expr:
    return (logit - largest) * LOG2_E


def normalized(value: Expr, total: Expr) -> Expr:
    """Given shares may all be zero."""
    return value / tirx.Select(total != 0.0, total, tirx.const(1.0))
