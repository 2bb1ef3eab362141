"""Linear attention and its convolution, from schedules/gpu/ with this target's arithmetic."""

from __future__ import annotations

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.stateful import CausalConvolution, LinearAttention
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.cuda.device import ARITHMETIC
from gqa_compiler.schedules.cuda.launch import dispatch
from gqa_compiler.schedules.gpu.convolution import causal_convolution
from gqa_compiler.schedules.gpu.linear_attention import linear_attention


@kernel_for(LinearAttention, "cuda")
def _linear_attention(op: LinearAttention, codegen: Codegen) -> list[PrimFunc]:
    schedules = codegen.schedules(op.spec.evenly_packed)
    return linear_attention(op, ARITHMETIC, schedules, dispatch)


@kernel_for(CausalConvolution, "cuda")
def _causal_convolution(op: CausalConvolution, _: Codegen) -> list[PrimFunc]:
    return causal_convolution(op, ARITHMETIC)
