"""RMS normalisation with the residual sum fused in. A workgroup takes one row."""

from __future__ import annotations

import math
from operator import itemgetter

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.schedules.common.emit import Variable, let
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.gpu.launch import one_kernel
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, across_threads, f32, strided
from gqa_compiler.schedules.webgpu import device

_MOST_THREADS = 256


@kernel_for(RmsNorm, "webgpu")
def rms_norm(op: RmsNorm, _: Codegen) -> list[PrimFunc]:
    lanes = math.gcd(op.width, 4)
    threads = min(1 << (op.width // lanes - 1).bit_length(), _MOST_THREADS)

    def body(given: Parameters) -> None:
        weight, output, start = given["weight"], given["output"], let(BLOCK[0] * op.width)
        inputs = [given[name] + (0 if name == "bias" else start) for name in op.addends]

        def summed(at: Expr) -> Expr:
            first, *others = (device.load(x, at, lanes) for x in inputs)
            return let(sum(others, first))

        squares = Variable(f32(0.0))
        with strided(THREAD * lanes, op.width, threads * lanes) as at:
            values = summed(at)
            squares.set(squares.get() + device.dot(values, values))
        total = across_threads(squares.get(), tirx.Add, threads)
        factor = let(inverse_rms(total, op.width, op.epsilon))
        with strided(THREAD * lanes, op.width, threads * lanes) as at:
            values = summed(at)
            device.store(output, start + at, values * factor * device.load(weight, at, lanes))
            for target in given.named("sum"):
                device.store(target, start + at, values)

    return one_kernel(op, threads, itemgetter("rows"), body)
