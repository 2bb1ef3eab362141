"""Moves cached rows from one buffer to another, and appends the new keys and values."""

from __future__ import annotations

from tvm import tirx

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.emit import i64, let, loop, when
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
    spec, tokens = operands.spec, let(operands.batch * operands.sequence)
    tasks = tokens * (2 * spec.kv_heads * spec.head_size) // host.TASK_ELEMENTS
    with when(~operands.is_borrowed), host.parallel(tokens, tasks) as task:
        entry, token = operands.entry(let(task // operands.sequence)), let(task % operands.sequence)
        with when(token < entry.new), loop(spec.kv_heads) as head:
            new = TokenHead(entry, token, head)
            rows = cache.head(entry, head).at(new.position)
            for name, row in zip(("key", "value"), rows, strict=True):
                operands.write_cache(row, name, new)
