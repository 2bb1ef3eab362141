"""Moves cached rows from one buffer to another, and appends the new keys and values."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.lengths import is_borrowed, stored_before
from gqa_compiler.schedules.common.emit import let, loop, when
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.operands import Cache


@dataclass(frozen=True)
class AppendKnobs:
    task_elements: int = host.TASK_ELEMENTS  # new elements that are worth a task


def carry_over(target: Cache, source: Cache | None, *, appended: bool) -> None:
    """Copies the rows that the target keeps. In a separate buffer, the others become zero."""
    operands = target.operands
    spec, width = operands.spec, operands.spec.cache_width
    heads = let(operands.batch * spec.kv_heads)
    with host.parallel(heads, heads * target.rows * width // host.TASK_ELEMENTS) as task:
        entry, head = let(task // spec.kv_heads), let(task % spec.kv_heads)
        lengths = operands.lengths(entry)
        first = target.oldest(lengths)
        stop = lengths.total if appended else stored_before(spec, operands.sizes, lengths)
        kept, used = let(tirx.max(stop - first, 0)), let(lengths.total - first)
        for side, new in enumerate(target.at(entry, head, lengths, first)):
            separate = tirx.const(True)
            if source is not None:
                old = source.at(entry, head, lengths, first)[side]
                with when(new.number != old.number):
                    host.copy(new, old, kept * width)
                separate = target.sides[side].number != source.sides[side].number
            with when(separate):
                host.clear(new + used * width, (target.rows - used) * width)


def announce_shifts(present: Cache, past: Cache) -> None:
    """Call just before a window cache's present is written, in case that is also its past."""
    operands = present.operands
    heads, width = operands.spec.kv_heads, operands.spec.cache_width
    with loop(operands.batch) as entry:
        lengths = operands.lengths(entry)
        dropped = let(tirx.min(present.oldest(lengths) - past.oldest(lengths), past.rows))
        for new, old in zip(present.sides, past.sides, strict=True):
            with when(tirx.all(dropped > 0, new.number == old.number)):
                start = old + entry * heads * past.rows * width
                host.announce_shift(start, heads, past.rows * width, dropped * width)


def append(cache: Cache, knobs: AppendKnobs) -> None:
    operands = cache.operands
    spec = operands.spec
    tokens = let(operands.batch * operands.sequence)
    elements: Expr = tokens * (2 * spec.kv_heads * spec.head_size)
    with (
        when(tirx.Not(is_borrowed(spec, operands.sizes))),
        host.parallel(tokens, elements // knobs.task_elements) as task,
    ):
        entry, token = let(task // operands.sequence), let(task % operands.sequence)
        lengths = operands.lengths(entry)
        with when(token < lengths.new), loop(spec.kv_heads) as head:
            keys, values = cache.at(entry, head, lengths, lengths.past + token)
            operands.write_cache(keys, operands.key(entry, lengths, token, head), "k_scale", head)
            operands.write_cache(values, operands.value(entry, token, head), "v_scale", head)
