"""What the kernels of any operator with a state share on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.common.emit import Index, Memory, i64, let, size_parameter, when
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import SUBJECT, TokenSpan
from gqa_compiler.schedules.common.services import require
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.launch import Launcher
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, f32
from gqa_compiler.support.faults import Fault

_THREADS = 256


def carry_over(launch: Launcher, given: Parameters, state_size: int) -> None:
    """Kernels only update present_state: WebGPU cannot bind one buffer as both states."""
    past, present = given["past_state"], given["present_state"]
    if "state_slots" in given:
        require([Fault(given["states"] < 1, "the pool has no slots")], SUBJECT)
    with when(past.number != present.number):
        count = let(given["states"] * state_size)
        launch(_copy(past.dtype), [(count + _THREADS - 1) // _THREADS], past, present, count)


def _copy(dtype: str) -> PrimFunc:
    def body() -> None:
        source, target = (Memory.parameter(name, dtype) for name in ("source", "target"))
        count = size_parameter("count")
        threads.await_inputs()
        at = let(i64(BLOCK[0]) * _THREADS + THREAD)
        with when(at < count):
            target[at] = source[at]

    return threads.kernel(f"copy_{dtype}_state", _THREADS, body)


def checked_span(given: Parameters, index: Expr, state_size: int) -> TokenSpan:
    span = TokenSpan(given, index, state_size)
    if span.faults:
        with when(THREAD == 0):
            threads.report(span.faults, SUBJECT)
    return span


def starting_value(span: TokenSpan, offset: Index) -> Expr:
    value = widen(span.source[offset], span.state.dtype)
    return value if span.is_new is None else tirx.Select(span.is_new, f32(0.0), value)


@contextmanager
def unless_refused() -> Iterator[None]:
    """A state cannot be taken back, so a run that has met a bad input leaves it alone."""
    with when(tirx.Not(threads.has_failed())):
        yield
