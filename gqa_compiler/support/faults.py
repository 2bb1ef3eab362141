"""A run-time check, which each target evaluates in its own way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Fault:
    """A condition that must stop the call. Each {} in the message takes one of the values."""

    condition: Expr
    message: str
    values: tuple[Expr, ...] = ()
