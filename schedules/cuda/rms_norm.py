"""RMS normalisation with the residual sum fused in. A block takes one row."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ops import RmsNorm
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import BLOCK, LANE, THREAD, WARP_INDEX, Registers, f32
from gqa_compiler.schedules.cuda.launch import Argument, one_kernel
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.emit import Memory, i64, kernel_name, let, size_parameter, when

_MOST_WARPS = 16


def rms_norm(op: RmsNorm) -> list[PrimFunc]:
    span = math.gcd(op.width, 8)
    warps = min(-(-op.width // (span * WARP)), _MOST_WARPS)
    addends = ["x", *["skip"] * op.skip, *["bias"] * op.bias]

    def declare() -> list[Argument]:
        inputs = [Memory.parameter(name, op.dtype) for name in addends]
        weight, rows = Memory.parameter("weight", op.weight_dtype), size_parameter("rows")
        types = [op.output_dtype, *[op.dtype] * op.keeps_sum]
        return [*inputs, weight, rows, *(Memory.parameter("output", dtype) for dtype in types)]

    def body(*parameters: Memory) -> None:
        weight, _, output, *kept = parameters[len(addends) :]
        shared, start = memory.shared_memory(), let(i64(BLOCK[0]) * op.width)
        inputs = [
            x + start * int(name != "bias") for x, name in zip(parameters, addends, strict=False)
        ]

        def summed(at: Expr) -> list[Expr]:
            loaded = [memory.load(x + at, span) for x in inputs]
            return [let(sum(others, first)) for first, *others in zip(*loaded, strict=True)]

        squares = Registers(1, initial=f32(0.0))
        with device.strided(THREAD * span, op.width, warps * WARP * span) as at:
            squares[0] = sum((x * x for x in summed(at)), squares[0])
        own = device.across(squares[0], tirx.Add)
        with when(LANE == 0):
            memory.store_shared(shared + 4 * WARP_INDEX, [own])
        device.sync_block()
        total = sum(memory.load_shared(shared + 4 * warp, 1)[0] for warp in range(warps))
        factor = let(inverse_rms(total, op.width, op.epsilon))
        with device.strided(THREAD * span, op.width, warps * WARP * span) as at:
            values = summed(at)
            pairs = zip(values, memory.load(weight + at, span), strict=True)
            memory.store(output + (start + at), [x * factor * w for x, w in pairs])
            for target in kept:
                memory.store(target + (start + at), values)

    name, rows = kernel_name("rms_norm", op), len(addends) + 1
    return one_kernel(name, warps * WARP, declare, lambda *x: [x[rows]], body, 4 * warps)
