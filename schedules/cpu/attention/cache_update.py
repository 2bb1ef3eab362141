"""Moves cached rows from one buffer to another, and appends the new keys and values."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.lengths import BatchEntry, TokenHead
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.emit import Memory, i64, let, loop, when
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.operands import CpuOperands


def carry_over(target: KvCache, source: KvCache, *, appended: bool) -> None:
    operands, (heads, rows, width) = target.operands, target.shape
    with host.parallel(heads, heads * rows * width // host.TASK_ELEMENTS) as task:
        entry = operands.entry(let(task // operands.spec.kv_heads))
        kv_head, held = let(task % operands.spec.kv_heads), target.held(entry, int(appended))
        used = let(entry.total - held.start)
        starts = (cache.head(entry, kv_head).at(held.start) for cache in (target, source))
        for new, old, in_place in zip(*starts, target.shared_with(source), strict=True):
            with when(new.number != old.number):
                host.copy(new, old, tirx.max(held.size, 0) * width)
            with when(tirx.Not(in_place)):
                host.clear(new + used * width, (rows - used) * width)


def copy(target: Memory, source: Memory, count: Expr) -> None:
    step = 16 * host.TASK_ELEMENTS
    with host.parallel(tirx.ceildiv(count, step)) as task:
        first = let(task * step)
        host.copy(target + first, source + first, tirx.min(count - first, step))


def announce_shifts(present: KvCache, past: KvCache) -> None:
    """Call just before a window cache's present is written, in case that is also its past."""
    operands, (_, rows, width) = present.operands, past.shape
    with loop(operands.batch) as index:
        entry = operands.entry(index)
        first = past.held(entry).start
        dropped = let(tirx.min(present.held(entry).start - first, rows))
        starts = past.head(entry, i64(0)).at(first)
        for start, in_place in zip(starts, present.shared_with(past), strict=True):
            with when(tirx.all(dropped > 0, in_place)):
                host.announce_shift(start, operands.spec.kv_heads, rows * width, dropped * width)


def append(operands: CpuOperands, cache: KvCache) -> None:
    spec = operands.spec
    tokens = let(operands.sizes.get("tokens", operands.batch * operands.sequence))
    tasks = tokens * (2 * spec.kv_heads * spec.head_size) // host.TASK_ELEMENTS
    with when(~operands.is_borrowed), host.parallel(tokens, tasks) as task:
        entry, token = _owner(operands, task)
        with when(token < entry.new), loop(spec.kv_heads) as head:
            new, cached = TokenHead(entry, token, head), cache.head(entry, head)
            with when(cached.has(new.position)):
                for name, row in zip(("key", "value"), cached.at(new.position), strict=True):
                    operands.write_cache(row, name, new)


def _owner(operands: CpuOperands, row: Expr) -> tuple[BatchEntry, Expr]:
    """The entry and the token of one of the query's rows."""
    if not operands.spec.paged:
        return operands.entry(let(row // operands.sequence)), let(row % operands.sequence)
    entry = operands.entry(operands.last_entry(lambda _: row + 1, row))
    return entry, let(row - operands.token_row(entry, i64(0)))
