"""RMS normalisation with the residual sum fused in. A block takes one row."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.schedules.common.emit import i64, kernel_name, let, when
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, f32

_MOST_WARPS = 16


@kernel_for(RmsNorm, "cuda")
def rms_norm(op: RmsNorm, _: Codegen) -> list[PrimFunc]:
    span = math.gcd(op.width, 8)
    warps = min(-(-op.width // (span * WARP)), _MOST_WARPS)

    def on_device() -> None:
        given = Parameters(op)
        weight, output = given["weight"], given["output"]
        memory.prefetch(weight + tirx.min(THREAD * span, op.width - span))
        threads.await_inputs()
        shared, start = memory.shared_memory(), let(i64(BLOCK[0]) * op.width)
        inputs = [given[name] + start * int(name != "bias") for name in op.addends]

        def summed(at: Expr) -> list[Expr]:
            loaded = [memory.load(x + at, span) for x in inputs]
            return [let(sum(others, first)) for first, *others in zip(*loaded, strict=True)]

        # A thread's first run stays in registers, so that nothing is loaded after the sum.
        first, stride = let(THREAD * span), warps * WARP * span
        inside = let(tirx.min(first, op.width - span))
        held, gains = summed(inside), memory.load(weight + inside, span)
        total = tirx.Select(first < op.width, sum(x * x for x in held), f32(0.0))
        squares = Registers(1, initial=total)
        with threads.strided(first + stride, op.width, stride) as at:
            squares[0] = sum((x * x for x in summed(at)), squares[0])
        own = device.across(squares[0], tirx.Add)
        with when(LANE == 0):
            memory.store_shared(shared + 4 * WARP_INDEX, [own])
        threads.sync_block()
        total = sum(memory.load_shared(shared + 4 * warp, 1)[0] for warp in range(warps))
        factor = let(inverse_rms(total, op.width, op.epsilon))

        def write(at: Expr, values: list[Expr], gains: list[Expr]) -> None:
            pairs = zip(values, gains, strict=True)
            memory.store(output + (start + at), [x * factor * w for x, w in pairs])
            for target in given.named("sum"):
                memory.store(target + (start + at), values)

        with when(first < op.width):
            write(first, held, gains)
        with threads.strided(first + stride, op.width, stride) as at:
            write(at, summed(at), memory.load(weight + at, span))

    def on_host(launch: Launcher) -> None:
        given = Parameters(op)
        kernel = device.kernel(f"{name}_kernel", warps * WARP, on_device, shared_bytes=4 * warps)
        launch(kernel, [given["rows"]], *given.values())

    name = kernel_name("rms_norm", op)
    return host_function(name, on_host)
