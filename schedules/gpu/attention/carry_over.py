"""Copies the rows that a cache keeps from another buffer, or shifts them in their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.emit import (
    Memory,
    Variable,
    choose,
    i64,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)
from gqa_compiler.schedules.gpu.attention import spoiled
from gqa_compiler.schedules.gpu.attention.operands import GpuOperands
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, await_inputs, kernel

COPY_THREADS, COPY_WORDS = 128, 4  # of a block, and of a thread


@cache
def copy_words() -> PrimFunc:
    """Takes a target, a source and their words, which are whole shares of threads."""

    def body() -> None:
        target, source = (Memory.parameter(name, "uint32") for name in ("target", "source"))
        words, first = (
            size_parameter("words"),
            let((i64(BLOCK[0]) * COPY_THREADS + THREAD) * COPY_WORDS),
        )
        await_inputs()
        with when(first < words):
            target[first] = source.read(first, COPY_WORDS)

    return kernel("copy_words", COPY_THREADS, body)


def cells_per_row(spec: AttentionSpec) -> int:
    """A thread moves one cell at a time, of up to 16 bytes."""
    return spec.row_bytes // math.gcd(spec.row_bytes, 16)


@cache
def carry_over(
    spec: AttentionSpec, count: int, barrier: Callable[[], None], *, in_place: bool | None = None
) -> PrimFunc:
    """Grid: (parts, kv heads x sides, batch), of `count` threads. A shift must be one part.

    Where a kernel cannot compare addresses, the host gives `in_place`, and it moves the keys alone.
    """
    per_row = cells_per_row(spec)
    lanes = max(spec.row_bytes // per_row // 4, 1)

    def body() -> None:
        operands = GpuOperands(spec)
        target, source = (KvCache.parameter(operands, spoiled.word_type(spec)) for _ in range(2))
        appended, parts = size_parameter("appended"), size_parameter("parts")
        await_inputs()
        if in_place is None:
            new, old = (x.keys.unless(BLOCK[1] % 2 > 0, x.values) for x in (target, source))
            kv_head, is_shift = BLOCK[1] // 2, let(new.number == old.number)
        else:
            new, old = target.keys, (target if in_place else source).keys
            kv_head, is_shift = BLOCK[1], tirx.const(in_place)
        entry = operands.entry(BLOCK[2])

        def offset(cache: KvCache, position: Expr) -> Expr:
            return let(cache.head(entry, kv_head).row(position) * per_row)

        held, clears = target.held(entry, appended), ~is_shift
        if spec.window_cache:
            with when(tirx.all(appended == 0, BLOCK[0] == 0)):
                spoiled.report_mark(
                    spec, entry, old + offset(source, source.held(entry).start) * lanes
                )
            # The copy back leaves an entry with bad lengths alone.
            clears = tirx.all(clears, tirx.any(appended == 0, entry.total > 0))
        kept = let(i64(tirx.max(held.size, 0)) * per_row)
        written = choose(clears, target.rows * per_row, kept)
        to, of = offset(target, held.start), offset(source, held.start)
        with (
            when(tirx.any(~is_shift, to != of)),
            loop(tirx.ceildiv(written, parts * count)) as step,
        ):
            index = let((step * parts + BLOCK[0]) * count + THREAD)
            cell = Variable(constant_like(old.read(0, lanes), 0))
            with when(index < kept):
                cell.set(old.read((of + index) * lanes, lanes))
            if in_place is not False:
                barrier()  # rows that shift overlap their old place
            with when(index < written):
                new[(to + index) * lanes] = cell.get()

    return kernel(kernel_name("carry_over", spec, in_place), count, body)
