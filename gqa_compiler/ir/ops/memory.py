"""Operators that only name memory, and so need no kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tvm import ir
from tvm.ir import Expr

from gqa_compiler.ir.block_layout import BlockFormat
from gqa_compiler.ir.extents import Extent
from gqa_compiler.ir.ops.operator import SIZE, Inputs, Operator, Tensor


@dataclass(frozen=True)
class Alias(Operator):
    """Its type is not inferred, but given with the call."""

    def typed(self, result: ir.Type, *operands: Extent) -> Expr:
        call = self(*operands)
        return ir.Call(call.op, call.args, call.attrs, [result])

    def infer_type(self, call: ir.Call) -> ir.Type:
        return call.ty_args[0]


@dataclass(frozen=True)
class Weight(Alias):
    """A constant from the weights' files."""

    key: int  # in the model's WeightTable
    transposed: bool = False
    panel: int = 0  # if set, each (depth, width) matrix is stored as (width / panel, depth, panel)
    dtype: str = ""  # if set, a narrower type that it is stored in

    @property
    def float_key(self) -> int:
        return self.key

    def stored_as(self, dtype: str) -> Self:
        return replace(self, dtype=dtype)


@dataclass(frozen=True)
class QuantizedWeight(Alias):
    """A block-quantized matrix, stored as block_layout.py describes."""

    form: BlockFormat
    keys: tuple[int, ...]  # of its codes, scales and any zero points
    panel: int = 0

    @property
    def float_key(self) -> int:
        return self.keys[1]

    def stored_as(self, dtype: str) -> Self:
        return replace(self, form=replace(self.form, dtype=dtype))


Stored = Weight | QuantizedWeight


@dataclass(frozen=True)
class View(Alias):
    """The same elements under another shape."""

    @property
    def inputs(self) -> Inputs:
        return {"x": Tensor("any")}


@dataclass(frozen=True)
class Choice(Alias):
    """The first weight, or the second if the condition is 0."""

    @property
    def inputs(self) -> Inputs:
        return {"condition": SIZE, "first": Tensor("any"), "second": Tensor("any")}
