"""Linear attention and its convolution, from schedules/gpu/ with this target's arithmetic."""

from __future__ import annotations

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.stateful import CausalConvolution, LinearAttention
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.gpu.convolution import causal_convolution
from gqa_compiler.schedules.gpu.linear_attention import linear_attention
from gqa_compiler.schedules.webgpu.device import ARITHMETIC


@kernel_for(LinearAttention, "webgpu")
def _linear_attention(op: LinearAttention, codegen: Codegen) -> list[PrimFunc]:
    schedules = codegen.schedules(op.spec.evenly_packed)
    return linear_attention(op, ARITHMETIC, schedules)


@kernel_for(CausalConvolution, "webgpu")
def _causal_convolution(op: CausalConvolution, _: Codegen) -> list[PrimFunc]:
    return causal_convolution(op, ARITHMETIC)
