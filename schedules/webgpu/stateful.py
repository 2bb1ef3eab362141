"""Linear attention and its convolution, from schedules/gpu/ with this target's arithmetic."""

from __future__ import annotations

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.stateful import CausalConvolution, LinearAttention
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.gpu.convolution import causal_convolution
from gqa_compiler.schedules.gpu.linear_attention import default_schedule, linear_attention
from gqa_compiler.schedules.webgpu.device import ARITHMETIC
from gqa_compiler.schedules.webgpu.limits import DEFAULT_LIMITS, WORKGROUP_BYTES

_SHARED_BYTES = DEFAULT_LIMITS[WORKGROUP_BYTES]


@kernel_for(LinearAttention, "webgpu")
def _linear_attention(op: LinearAttention, _: Codegen) -> list[PrimFunc]:
    return linear_attention(op, ARITHMETIC, default_schedule(op.spec, _SHARED_BYTES))


@kernel_for(CausalConvolution, "webgpu")
def _causal_convolution(op: CausalConvolution, _: Codegen) -> list[PrimFunc]:
    return causal_convolution(op, ARITHMETIC)
