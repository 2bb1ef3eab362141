"""RMS normalisation with the residual sum fused in. A workgroup takes one row."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.norm import inverse_rms
from gqa_compiler.ir.ops import RmsNorm
from gqa_compiler.schedules.common.emit import Memory, Variable, kernel_name, let
from gqa_compiler.schedules.gpu.launch import one_kernel
from gqa_compiler.schedules.gpu.parameters import norm_parameters
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, across_threads, f32, strided
from gqa_compiler.schedules.webgpu import device

_MOST_THREADS = 256


def rms_norm(op: RmsNorm) -> list[PrimFunc]:
    lanes, addends = math.gcd(op.width, 4), 1 + op.skip + op.bias
    threads = min(1 << (op.width // lanes - 1).bit_length(), _MOST_THREADS)

    def body(*parameters: Memory) -> None:
        weight, _, output, *kept = parameters[addends:]
        start = let(BLOCK[0] * op.width)
        inputs = [x + start for x in parameters[: 1 + op.skip]]
        inputs += parameters[1 + op.skip : addends]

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
            for target in kept:
                device.store(target, start + at, values)

    name = kernel_name("rms_norm", op)
    return one_kernel(name, threads, lambda: norm_parameters(op), lambda *x: [x[addends + 1]], body)
