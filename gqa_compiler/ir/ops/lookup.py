"""Rows of an embedding table. An index outside the table stops the run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from gqa_compiler.ir.block_layout import BlockFormat
from gqa_compiler.ir.ops.operator import Inputs, Operator, Panels, Tensor


@dataclass(frozen=True)
class Lookup(Operator):
    rows: int
    width: int
    dtype: str
    index_dtype: str
    panel: int = 0  # if set, the table is a Linear's weight: transposed, in panels
    stored_dtype: str = ""  # of the table, if it is narrower than `dtype`

    @property
    def table_dtype(self) -> str:
        return self.stored_dtype or self.dtype

    @property
    def inputs(self) -> Inputs:
        return {"table": Tensor(self.table_dtype), "ids": Tensor(self.index_dtype, ("*count",))}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": Tensor(self.dtype, ("*count", self.width))}

    def stored_as(self, dtype: str) -> Self:
        return replace(self, stored_dtype=dtype)


@dataclass(frozen=True)
class QuantizedLookup(Operator):
    """The table's rows are the columns of a QuantizedWeight."""

    rows: int
    width: int
    dtype: str
    index_dtype: str
    form: BlockFormat
    panel: int = 0

    @property
    def inputs(self) -> Inputs:
        table = Tensor("uint8", in_panels=True)
        return {"table": table, "ids": Tensor(self.index_dtype, ("*count",))}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": Tensor(self.dtype, ("*count", self.width))}

    def packed(self, panels: Panels) -> Self:
        return replace(self, panel=panels.quantized)

    def stored_as(self, dtype: str) -> Self:
        return replace(self, form=replace(self.form, dtype=dtype))
