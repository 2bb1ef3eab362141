"""Plain-Python spellings of what a GPU thread does. Indices are 32 bits wide unless cast."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import ir, tirx
from tvm.ir import Expr, Var
from tvm.script.ir_builder import IRBuilder
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import Index, let, pointer_type, when
from gqa_compiler.schedules.common.services import fault_report
from gqa_compiler.support.faults import Fault

THREAD = Var("thread", "int32")
BLOCK = tuple(Var(f"block_{axis}", "int32") for axis in "xyz")
FAULT_RECORD = Var("fault_record", pointer_type("int32"))  # every kernel's first parameter


def kernel(name: str, threads: int, body: Callable[[], None], *, shared_bytes: int = 0) -> PrimFunc:
    """The body declares the parameters."""
    with IRBuilder() as builder, T.prim_func(s_tir=True):
        T.func_name(name)
        body()
    function = builder.get()
    statement = function.body
    axes = [(THREAD, "threadIdx.x", threads)]
    axes += [(index, f"blockIdx.{axis}", 1) for index, axis in zip(BLOCK, "xyz", strict=True)]
    for index, tag, extent in axes:
        axis = tirx.IterVar(ir.Range(0, extent), index, tirx.IterVar.ThreadIndex, tag)
        statement = tirx.AttrStmt(axis, "thread_extent", i32(extent), statement)
    attributes = {"global_symbol": name, "threads": threads, "shared_bytes": shared_bytes}
    return PrimFunc([FAULT_RECORD, *function.params], statement).with_attr(attributes)


def _typed(dtype: str, value: Expr | float) -> Expr:
    return value.astype(dtype) if isinstance(value, Expr) else tirx.const(value, dtype)


i32, u32, f32 = (functools.partial(_typed, dtype) for dtype in ("int32", "uint32", "float32"))


@contextmanager
def loop(extent: Index, *, unroll: bool | None = None) -> Iterator[Expr]:
    """By default the device's compiler decides whether to unroll it."""
    with T.serial(i32(0), let(i32(extent)), unroll=unroll) as index:
        yield index


@contextmanager
def strided(first: Expr, stop: Index, step: int, *, unroll: bool | None = None) -> Iterator[Expr]:
    with loop(tirx.max(stop - first + (step - 1), 0) // step, unroll=unroll) as index:
        yield let(first + index * step)


class Registers(Sequence[Expr]):
    """Mutable scalars. Only Python may index them, or they would move to memory."""

    def __init__(self, count: int, dtype: str = "float32", initial: Expr | None = None) -> None:
        self._buffer = T.alloc_buffer((count,), dtype, scope="local", layout=None)
        self._loads = [tirx.BufferLoad(self._buffer, [i]) for i in range(count)]
        if initial is not None:
            for i in range(count):
                self[i] = initial

    def __len__(self) -> int:
        return len(self._loads)

    def __getitem__(self, index: int | slice) -> Expr:
        return self._loads[index]

    def __setitem__(self, index: int, value: Expr) -> None:
        T.buffer_store(self._buffer, value, [index])


def builtin(name: str, *arguments: Expr | str) -> None:
    """Calls a function of the device. Those that every GPU has go by CUDA's names."""
    T.evaluate(tirx.call_extern("void", name, *arguments))


def await_inputs() -> None:
    """A kernel may start before those ahead of it end. Every thread must call this.

    Until then it may only prefetch and read the library's weights.
    """
    builtin("gqa_await_inputs")


def sync_block() -> None:
    builtin("__syncthreads")


def any_in_block(flag: Expr) -> Expr:
    """Whether an int32 is not 0 in any thread. The whole block must ask."""
    return let(tirx.call_extern("int32", "__syncthreads_or", flag)) != 0


@dataclass(frozen=True)
class Shared:
    """A block's memory: an array of scalars or of vectors."""

    buffer: Var

    @staticmethod
    def of(count: int, dtype: str) -> Shared:
        return Shared(T.alloc_buffer((count,), dtype, scope="shared", layout=None))

    def __getitem__(self, index: Index) -> Expr:
        return tirx.BufferLoad(self.buffer, [index])

    def __setitem__(self, index: Index, value: Expr) -> None:
        T.buffer_store(self.buffer, value, [index])


def across_threads(value: Expr, combine: Callable[[Expr, Expr], Expr], threads: int) -> Expr:
    """Combines one value from each thread of the block, whose size is a power of two."""
    values, fan = Shared.of(threads, str(value.ty.dtype)), min(threads, 16)

    def combined(first: Index, count: int, step: int) -> Expr:
        result = values[first]
        for i in range(1, count):
            result = combine(result, values[first + i * step])
        return let(result)

    values[THREAD] = value
    sync_block()
    if threads > fan:
        with when(fan > THREAD):
            values[THREAD] = combined(THREAD, threads // fan, fan)
        sync_block()
    return combined(0, fan, 1)


def has_failed() -> Expr:
    """Whether a fault has been reported that the host has not taken yet."""
    return tirx.call_extern("int32", "gqa_has_failed", FAULT_RECORD) != 0


def report(faults: Iterable[Fault], subject: str) -> None:
    """Leaves the first fault's message for the host. The thread runs on."""
    for fault in faults:
        with when(fault.condition):
            builtin("gqa_report", FAULT_RECORD, *fault_report(fault, subject))
