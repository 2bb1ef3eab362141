"""Declares a kernel's parameters, as its operator's definition gives them."""

from __future__ import annotations

import string
from typing import Any

from gqa_compiler.ir.ops.operator import Operator
from gqa_compiler.schedules.common.emit import Memory, size_parameter


class Parameters(dict[str, Any]):
    """By name and in order: a Memory for each tensor, and an int64 for each size."""

    def __init__(self, op: Operator, **read_as: str) -> None:
        """`read_as` gives another element type to a tensor, or to all of a numbered series."""
        for name, dtype in op.parameters.items():
            dtype = read_as.get(name.rstrip(string.digits), dtype)
            self[name] = Memory.parameter(name, dtype) if dtype else size_parameter(name)

    def named(self, start: str) -> list[Memory]:
        """Those whose names start so, such as a product's "weights"."""
        return [value for name, value in self.items() if name.startswith(start)]
