"""Operators that pass a tensor on, unless its content is invalid."""

from __future__ import annotations

from dataclasses import dataclass

from gqa_compiler.ir.ops.operator import SIZE, Inputs, Operator, Tensor


@dataclass(frozen=True)
class CheckIndices(Operator):
    """Refuses indices outside an axis of some size, and wraps negative ones."""

    dtype: str

    @property
    def inputs(self) -> Inputs:
        return {"indices": Tensor(self.dtype, ("*count",)), "size": SIZE}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": Tensor("int64", ("*count",))}


@dataclass(frozen=True)
class CheckPadding(Operator):
    """Passes seqlens_k on unless the mask that it counts is padded anywhere but on the right."""

    mask_dtype: str

    @property
    def inputs(self) -> Inputs:
        mask = Tensor(self.mask_dtype, ("batch", "columns"))
        return {"mask": mask, "lengths": Tensor("int32"), "sequence": SIZE}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"output": Tensor("int32", ("batch",))}
