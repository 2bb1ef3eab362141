"""Divides attention among threads, and turns the tasks' softmax states into the output.

A task takes a block of rows and a range of keys. The rows of a key/value head are its
(token, query head) pairs, so the heads of a group share each key that is loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx.script import builder as T

from gqa_compiler.attention import mask, score
from gqa_compiler.attention.lengths import Lengths
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    branch,
    choose,
    let,
    loop,
    when,
)
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.operands import Cache, Operands

_SMALLEST_SPLIT = 64  # keys
_TASK_PRODUCTS = 1 << 15  # rows x keys x channels that are worth a task


@dataclass(frozen=True)
class Task:
    cache: Cache
    scores_out: Memory | None  # float32, shaped as output_qk
    entry: Expr
    kv_head: Expr
    lengths: Lengths
    first_row: Expr
    live_rows: Expr  # the block's later rows repeat the last live one
    keys: Interval
    unmasked: Interval

    def token_and_head(self, row: Index) -> tuple[Expr, Expr]:
        group = self.cache.operands.spec.group
        flat = let(self.first_row + tirx.min(self.live_rows - 1, row))
        return let(flat // group), let(self.kv_head * group + flat % group)

    def query(self, row: Index) -> list[Expr]:
        return self.cache.operands.query(self.entry, self.lengths, *self.token_and_head(row))

    def visible_keys(self, row: Index) -> Interval:
        position = self.lengths.past + self.token_and_head(row)[0]
        return mask.visible_keys(self.cache.operands.spec, position, self.lengths.total)

    def bias_offset(self, row: Index) -> Expr:
        token, head = self.token_and_head(row)
        return score.bias_offset(self.cache.operands.sizes, self.entry, head, token)

    def scores_row(self, row: Index) -> Memory:
        assert self.scores_out is not None
        token, head = self.token_and_head(row)
        return self.cache.operands.qk_row(self.scores_out, self.entry, head, token)

    @contextmanager
    def tiles(self, size: int) -> Iterator[tuple[Interval, Memory, Memory]]:
        """Loops over the tiles: their positions, first key and first value."""
        with loop(tirx.ceildiv(self.keys.size, size)) as index:
            tile = self.keys.piece(index, size).named(let)
            yield tile, *self.cache.at(self.entry, self.kv_head, self.lengths, tile.start)


@dataclass(frozen=True)
class Result:
    """A block's softmax states, one scalar a row, and its weighted sums, one padded head a row."""

    peaks: Memory
    totals: Memory
    sums: Memory


def attend(
    cache: Cache,
    scores_out: Memory | None,
    rows: int,
    tasks_per_thread: int,
    block: Callable[[Task], Result],
) -> None:
    operands = cache.operands
    spec = operands.spec
    blocks = let(tirx.ceildiv(operands.sequence * spec.group, rows))
    splits, threaded = _choose_splits(operands, rows, blocks, tasks_per_thread)
    output_rows = let(operands.batch * operands.sequence * spec.heads)
    stride = _partial_size(operands)
    partials = host.heap(choose(splits > 1, output_rows * splits * stride, 0))
    count = let(operands.batch * spec.kv_heads * blocks * splits)
    with host.parallel(count, choose(threaded, count, 1)) as index:
        unit, split = let(index // splits), let(index % splits)
        # Later blocks see more keys. They come first, so that short ones even out the end.
        head, first_row = let(unit // blocks), let((blocks - 1 - unit % blocks) * rows)
        task = _task(cache, scores_out, head, first_row, rows, split, splits)
        _run(task, block, rows, partials + split * stride, splits)
    tasks = output_rows * splits * stride // host.TASK_ELEMENTS
    with when(splits > 1), host.parallel(output_rows, tasks) as row:
        _merge_splits(operands, row, partials + row * splits * stride, splits)


def _choose_splits(
    operands: Operands, rows: int, blocks: Expr, tasks_per_thread: int
) -> tuple[Expr, Expr]:
    """How many ranges the keys are cut into, and whether there is work for several threads."""
    spec, threads = operands.spec, host.thread_count()
    longest, keys = Variable(1), Variable(0)
    with loop(operands.batch) as entry:
        lengths = operands.lengths(entry)
        queries = Interval(lengths.past, lengths.total)
        visible = choose(lengths.new > 0, mask.visible_to_any(spec, queries, lengths.total).size, 0)
        longest.set(tirx.max(longest.get(), visible))
        keys.set(keys.get() + visible * blocks * spec.kv_heads)
    worthwhile = let(keys.get() * (rows * spec.head_size) // _TASK_PRODUCTS)
    threaded = let(tirx.all(threads > 1, worthwhile > 1))
    splits = Variable(1)
    with when(threaded):
        wanted = tirx.min(worthwhile, threads * tasks_per_thread)
        most = let(tirx.ceildiv(longest.get(), _SMALLEST_SPLIT))
        splits.set(tirx.min(tirx.ceildiv(longest.get() * wanted, keys.get()), most))
        # A few tasks only balance if every thread gets as many.
        tasks = operands.batch * spec.kv_heads * blocks * splits.get()
        with T.While(tirx.all(tasks % threads != 0, tasks < 8 * threads, splits.get() < most)):
            splits.set(splits.get() + 1)
    return let(splits.get()), threaded


def _task(
    cache: Cache,
    scores_out: Memory | None,
    head: Expr,
    first_row: Expr,
    rows: int,
    split: Expr,
    splits: Expr,
) -> Task:
    operands = cache.operands
    spec, lanes = operands.spec, operands.simd.lanes
    entry = let(head // spec.kv_heads)
    lengths = operands.lengths(entry)
    live = let(tirx.max(tirx.min(lengths.new * spec.group - first_row, rows), 0))
    tokens = first_row // spec.group, tirx.ceildiv(first_row + live, spec.group)
    queries = Interval(*(lengths.past + token for token in tokens)).named(let)
    keys = mask.visible_to_any(spec, queries, lengths.total).named(let)
    share = let(tirx.max(tirx.ceildiv(keys.size, splits * lanes) * lanes, _SMALLEST_SPLIT))
    unmasked = mask.visible_to_all(spec, queries, lengths.total).named(let)
    own, kv_head = keys.piece(split, share).named(let), let(head % spec.kv_heads)
    return Task(cache, scores_out, entry, kv_head, lengths, first_row, live, own, unmasked)


def _partial_size(operands: Operands) -> int:
    """A split's result for one row: its weighted sum, then a vector with its peak and total."""
    return operands.machine.padded(operands.spec.head_size) + operands.simd.lanes


def _run(
    task: Task, block: Callable[[Task], Result], rows: int, partials: Memory, splits: Expr
) -> None:
    """Every row of the block gets a result: padding, and rows with no keys, the empty one."""
    operands = task.cache.operands
    spec, simd = operands.spec, operands.simd
    padded = operands.machine.padded(spec.head_size)

    def deliver(row: Expr, state: State, sums: Callable[[Index], Expr]) -> None:
        flat = let(task.first_row + row)
        token, head = flat // spec.group, task.kv_head * spec.group + flat % spec.group
        output_row = let((task.entry * operands.sequence + token) * spec.heads + head)

        def keep() -> None:
            partial = partials + output_row * splits * _partial_size(operands)
            partial[padded], partial[padded + 1] = simd.first(state.peak), simd.first(state.total)
            for channel in range(0, padded, simd.lanes):
                partial[channel] = sums(channel)

        branch(splits > 1, keep, lambda: _write_output(operands, output_row, state, sums))

    computed = choose(task.keys.size > 0, task.live_rows, 0)
    with when(computed > 0):
        result = block(task)
        with loop(computed) as row:
            state = State(simd.splat(result.peaks[row]), simd.splat(result.totals[row]))
            sums = result.sums + row * padded
            deliver(row, state, lambda channel: simd.load(sums, channel))
    present = tirx.min(operands.sequence * spec.group - task.first_row, rows)
    with loop(present - computed) as row:
        deliver(computed + row, operands.softmax.empty(simd.zero), lambda _: simd.zero)


def _write_output(
    operands: Operands, row: Expr, state: State, sums: Callable[[Index], Expr]
) -> None:
    spec = operands.spec
    head = let(row % spec.heads)
    factor = operands.softmax.finish(state, operands.head_sink(head))
    output = operands.tensors["output"] + row * spec.head_size
    for channel, live in operands.simd.spans(spec.head_size):
        value = operands.dequantized(
            sums(channel) * factor, "v_scale", head // spec.group, channel, live
        )
        operands.simd.store(output, channel, value, live)


def _merge_splits(operands: Operands, row: Expr, partials: Memory, splits: Expr) -> None:
    simd, padded = operands.simd, operands.machine.padded(operands.spec.head_size)

    def state_in(partial: Memory) -> State:
        return State(let(simd.splat(partial[padded])), let(simd.splat(partial[padded + 1])))

    first = state_in(partials)
    peak, total = Variable(first.peak), Variable(first.total)
    sums = {c: Variable(simd.load(partials, c)) for c in range(0, padded, simd.lanes)}
    with loop(splits - 1) as split:
        partial = partials + (split + 1) * _partial_size(operands)
        so_far = State(let(peak.get()), let(total.get()))
        merged, old_factor, new_factor = operands.softmax.merge(so_far, state_in(partial))
        peak.set(merged.peak)
        total.set(merged.total)
        for channel, value in sums.items():
            value.set(simd.fma(simd.load(partial, channel), new_factor, value.get() * old_factor))
    _write_output(operands, row, State(peak.get(), total.get()), lambda c: sums[c].get())
