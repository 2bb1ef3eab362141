"""RMS normalisation with the residual sum fused in. A block takes one row."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.schedules.common.emit import Index, i64, kernel_name, let, when
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cuda import device, memory
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, f32

_MOST_WARPS = 16


def _span(op: RmsNorm) -> int:
    return math.gcd(op.width, 8)


def normalize_row(
    op: RmsNorm,
    given: Parameters,
    start: Index,
    warps: int,
    shared: Expr,
    write: Callable[[Expr, list[Expr], list[Expr]], None],
) -> None:
    """Awaits the inputs. `write` gets the place of each run, its results and its sums."""
    span, weight = _span(op), given["weight"]
    memory.prefetch(weight + tirx.min(THREAD * span, op.width - span))
    threads.await_inputs()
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

    def finish(at: Expr, values: list[Expr], gains: list[Expr]) -> None:
        write(at, [x * factor * w for x, w in zip(values, gains, strict=True)], values)

    with when(first < op.width):
        finish(first, held, gains)
    with threads.strided(first + stride, op.width, stride) as at:
        finish(at, summed(at), memory.load(weight + at, span))


@kernel_for(RmsNorm, "cuda")
def rms_norm(op: RmsNorm, _: Codegen) -> list[PrimFunc]:
    warps = min(-(-op.width // (_span(op) * WARP)), _MOST_WARPS)

    def on_device() -> None:
        given, start = Parameters(op), let(i64(BLOCK[0]) * op.width)

        def write(at: Expr, normed: list[Expr], summed: list[Expr]) -> None:
            memory.store(given["output"] + (start + at), normed)
            for target in given.named("sum"):
                memory.store(target + (start + at), summed)

        normalize_row(op, given, start, warps, memory.shared_memory(), write)

    def on_host(launch: Launcher) -> None:
        given = Parameters(op)
        kernel = device.kernel(f"{name}_kernel", warps * WARP, on_device, shared_bytes=4 * warps)
        launch(kernel, [given["rows"]], *given.values())

    name = kernel_name("rms_norm", op)
    return host_function(name, on_host)
