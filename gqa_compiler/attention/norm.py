"""RMS normalisation, of a head's channels or of a hidden state."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr


def inverse_rms(sum_of_squares: Expr, width: int, epsilon: float) -> Expr:
    """The factor that, with the weight, multiplies each element."""
    return 1.0 / tirx.sqrt(sum_of_squares / float(width) + epsilon)
