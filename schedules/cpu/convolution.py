"""A causal convolution. A task takes a block of channels through one sequence."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.stateful import CausalConvolution
from gqa_compiler.schedules.common.convolution import convolved
from gqa_compiler.schedules.common.emit import (
    Memory,
    blocks,
    function,
    kernel_name,
    let,
    loop,
    when,
)
from gqa_compiler.schedules.common.floats import narrow, widen
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import TokenSpan, sequence_count
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.simd import Simd
from gqa_compiler.schedules.cpu.states import prepare_states

_BLOCK = 512  # channels
_MOST_WRITTEN_OUT = 8  # of a channel's past inputs; LLVM then vectorises across the channels
_MOST_HISTORY = 1 << 16  # elements on the stack


@kernel_for(CausalConvolution, "cpu")
def causal_convolution(op: CausalConvolution, codegen: Codegen) -> list[PrimFunc]:
    (machine,) = codegen.machines
    simd, state_size = Simd(machine.lanes), op.channels * op.kept
    block = min(_BLOCK, _MOST_HISTORY // max(op.kept, 1))
    whole, rest = divmod(op.channels, block)
    count = whole + bool(rest)

    def body() -> None:
        given = Parameters(op)
        prepare_states(given, state_size)
        work = given["tokens"] * op.channels * op.taps * 4 // host.TASK_ELEMENTS
        with host.parallel(sequence_count(given) * count, work) as task:
            span, part = TokenSpan(given, let(task // count), state_size), let(task % count)
            for width, applies in [(block * bool(whole), part < whole), (rest, part == whole)]:
                if width:
                    with when(applies):
                        _convolve(op, simd, given, span, let(part * block), width)

    return [function(kernel_name("causal_convolution", op, machine), body)]


def _convolve(
    op: CausalConvolution, simd: Simd, given: Parameters, span: TokenSpan, start: Expr, width: int
) -> None:
    x, output = (given[name] + (span.first * op.channels + start) for name in ("x", "output"))
    channel_stride, token_stride = op.state_strides
    state, weights = span.state + start * channel_stride, given["weights"] + start
    history = host.stack(max(op.kept, 1) * width)

    def row(token: Expr) -> Memory:
        """Tokens before the first are in the history."""
        memory: Memory = x + tirx.max(token, 0) * op.channels
        return memory.unless(token < 0, history + tirx.min(token + op.kept, op.kept) * width)

    def state_elements(first: Expr) -> Iterator[tuple[Expr, Memory]]:
        """Each one's offset, and its place in the rows from `first` on."""
        if op.kept <= _MOST_WRITTEN_OUT:
            rows = [row(first + age) for age in range(op.kept)]
            with loop(width) as channel:
                for age, memory in enumerate(rows):
                    yield channel * channel_stride + age * token_stride, memory + channel
        else:
            with loop(op.kept) as age, loop(width) as channel:
                yield channel * channel_stride + age * token_stride, row(first + age) + channel

    if op.kept:
        for offset, place in state_elements(let(-op.kept)):
            place[0] = widen(state[offset], state.dtype)
    with loop(span.length) as token:
        rows = [row(token + (tap * op.dilation - op.kept)) for tap in range(op.taps)]
        for at, live in blocks(width, simd.lanes):
            factors = [
                simd.load(weights, i * op.channels + at, live) for i in range(op.taps + op.bias)
            ]
            result = convolved(simd, op, [simd.load(memory, at, live) for memory in rows], factors)
            simd.store(output, token * op.channels + at, result, live)
    if op.kept:
        for offset, place in state_elements(let(span.length - op.kept)):
            state[offset] = narrow(place[0], state.dtype)
