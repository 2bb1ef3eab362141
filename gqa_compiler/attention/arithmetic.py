"""What the definitions need from a target. Values are float32, scalar or vector alike."""

from __future__ import annotations

import math
from typing import Protocol

from tvm import tirx
from tvm.ir import Expr

LOG2_E = math.log2(math.e)


class Arithmetic(Protocol):
    def exp2(self, x: Expr, scale: float = 1.0) -> Expr:
        """2**(x * scale), and exactly 0 from -127 down, even if the product overflows."""

    def tanh(self, x: Expr) -> Expr: ...

    def reciprocal(self, x: Expr) -> Expr:
        """1 / x to within the last bit, for x from 1 to 2**126."""

    def let(self, x: Expr) -> Expr:
        """Names a value so that it is computed once."""


def lanes_of(x: Expr) -> int:
    return int(x.ty.dtype.lanes)


def retyped(x: Expr, element: str) -> str:
    """The type with x's lanes and another element."""
    lanes = lanes_of(x)
    return element if lanes == 1 else f"{element}x{lanes}"


def constant_like(x: Expr, value: float) -> Expr:
    scalar = tirx.const(value, str(x.ty.dtype).split("x")[0])
    return scalar if lanes_of(x) == 1 else tirx.Broadcast(scalar, lanes_of(x))


def clamp(x: Expr, low: float, high: float) -> Expr:
    """With x as the second operand, a NaN passes through."""
    return tirx.Min(constant_like(x, high), tirx.Max(constant_like(x, low), x))
