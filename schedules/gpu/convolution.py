"""A causal convolution. A thread takes one channel through a few tokens of one sequence."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.arithmetic import Arithmetic
from gqa_compiler.ir.ops.stateful import CausalConvolution
from gqa_compiler.schedules.common.convolution import convolved
from gqa_compiler.schedules.common.emit import i64, kernel_name, let, when
from gqa_compiler.schedules.common.floats import narrow
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import mean_length, sequence_count
from gqa_compiler.schedules.gpu import states, threads
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD

_THREADS, _TOKENS = 128, 8


def causal_convolution(op: CausalConvolution, arithmetic: Arithmetic) -> list[PrimFunc]:
    name, state_size = kernel_name("causal_convolution", op), op.channels * op.kept
    across = -(-op.channels // _THREADS)
    run = max(_TOKENS, op.kept)  # so that only the thread that writes a state reads it

    def runs(given: Parameters) -> Expr:
        """For each sequence. A longer one than the mean takes several turns."""
        return let(tirx.max((mean_length(given) + run - 1) // run, 1))

    def on_device() -> None:
        given = Parameters(op)
        threads.await_inputs()
        count, block = runs(given), let(i64(BLOCK[0]) // across)
        span = states.checked_span(given, let(block // count), state_size)
        channel, start = let(BLOCK[0] % across * _THREADS + THREAD), let(block % count * run)
        x, output = (given[n] + (span.first * op.channels + channel) for n in ("x", "output"))

        def in_state(age: Expr) -> Expr:
            return channel * op.state_strides[0] + age * op.state_strides[1]

        def element(token: Expr) -> Expr:
            """Tokens before the first are in the state."""
            value = threads.Registers(1, initial=threads.f32(0.0))
            with when(token >= 0):
                value[0] = x[token * op.channels]
            if op.kept:
                with when(token < 0):
                    value[0] = states.starting_value(span, in_state(token + op.kept))
            return let(value[0])

        with when(channel < op.channels):
            rows = range(op.taps + op.bias)
            weights = [let(given["weights"][i * op.channels + channel]) for i in rows]
            with threads.loop((span.length - start + count * run - 1) // (count * run)) as turn:
                first = let(start + turn * count * run)
                with threads.loop(tirx.min(span.length - first, run)) as step:
                    token = let(first + step)
                    inputs = [element(token + (k * op.dilation - op.kept)) for k in range(op.taps)]
                    output[token * op.channels] = convolved(arithmetic, op, inputs, weights)
            if op.kept:
                with when(start == 0), states.unless_refused(), threads.loop(op.kept) as age:
                    latest = element(let(span.length - op.kept + age))
                    span.state[in_state(age)] = narrow(latest, op.state_dtype)

    def on_host(launch: Launcher) -> None:
        given = Parameters(op)
        states.carry_over(launch, given, state_size)
        kernel = threads.kernel(f"{name}_kernel", _THREADS, on_device)
        launch(kernel, [sequence_count(given) * runs(given) * across], *given.values())

    return host_function(name, on_host)
