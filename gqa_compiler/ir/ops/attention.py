"""Grouped-query attention, paged or not. gqa_compiler/attention/ has operands and formulas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.extents import Extent, expression, simplified
from gqa_compiler.ir.ops.operator import SIZE, Inputs, Operator, Tensor
from gqa_compiler.ir.workloads import Workload

# Any shape with the right number of elements will do for these.
FLATTENED = ("seqlens_k", "query_seqlens", "k_scale", "v_scale")


@dataclass(frozen=True)
class Attention(Operator):
    spec: AttentionSpec

    @property
    def inputs(self) -> Inputs:
        shapes = self.spec.input_shapes
        tensors: Inputs = {
            name: Tensor(dtype, None if name in FLATTENED else shapes[name])
            for name, dtype in self.spec.tensor_types.items()
        }
        return tensors if self.spec.paged else tensors | {"total": SIZE}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {name: Tensor(dtype) for name, dtype in self.spec.output_types.items()}

    def output_shapes(self, sizes: Mapping[str, Any]) -> Mapping[str, Sequence[Extent]]:
        return self.spec.output_shapes(sizes, lambda *x: simplified(tirx.max(*map(expression, x))))

    @property
    def workloads(self) -> Counter[Workload]:
        return Counter([self.spec.contiguous])
