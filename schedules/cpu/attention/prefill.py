"""FlashAttention for many rows. Vector lanes run along the rows.

Keys and values are broadcast straight from the cache, so they are never transposed, and the
softmax needs no reduction across lanes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    blocks,
    branch,
    i64,
    let,
    loop,
    unrolled,
    when,
)
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.tasks import Result, Task
from gqa_compiler.schedules.cpu.attention.tile_rows import TileRows, tile_rows
from gqa_compiler.schedules.cpu.machine import Machine

Sums = dict[tuple[int, int], Variable]  # by scalar and column
Add = Callable[[tuple[int, int], Expr, Expr], None]  # adds a product to one of them


@dataclass(frozen=True)
class PrefillKnobs:
    row_vectors: int  # a task has row_vectors x lanes rows
    qk_keys: int  # Q K^T keeps qk_keys x row_vectors sums in registers
    pv_channels: int  # P V keeps pv_channels x row_vectors
    qk_steps: int  # a tile has qk_steps x qk_keys keys
    unroll: int = 2
    tasks_per_thread: int = 4

    def rows(self, machine: Machine) -> int:
        return self.row_vectors * machine.lanes


class PrefillKernel:
    """Scratch arrays are transposed: a line holds one key or channel for all the rows."""

    steps_per_element = 1  # of a product's depth
    sum_type = "float32"

    def __init__(self, task: Task, knobs: PrefillKnobs) -> None:
        self.task, self.block, self.knobs = task, task.block, knobs
        self.operands = task.block.operands
        self.spec, self.simd = self.operands.spec, self.operands.simd
        machine = self.operands.machine
        self.rows, self.padded = knobs.rows(machine), self.operands.padded
        self.columns = range(0, self.rows, machine.lanes)
        self.tile_size = knobs.qk_steps * knobs.qk_keys
        self.queries, self.sums = (host.stack(self.padded * self.rows) for _ in range(2))
        self.scores = host.stack(machine.padded(self.tile_size) * self.rows)
        self.row_max, self.row_sum, self.rescales = (host.stack(self.rows) for _ in range(3))
        self.starts, self.stops = (host.stack(self.rows, "int32") for _ in range(2))
        self.bias_offsets = host.stack(self.rows, "int64")
        self.reads_in_place = self.spec.cache_dtype == "float32"
        self.hook = score.Trace(self.spec)

    def run(self) -> Result:
        self.start()
        with self.task.cached.tiles(self.block.keys, self.tile_size) as tile:
            count, size = let(tile.size), self.tile_size
            keys, values = tile_rows(self.spec, self.task.cached, tile, size, ahead=size)
            self.dot_products(keys, count, upcoming=values)
            self._make_logits(tile)
            if self.task.recorded:
                width = self.operands.machine.padded(self.tile_size)
                by_row = host.stack(self.rows * width)
                self._transpose(by_row, self.scores, width, self.rows)
                self.task.record(tile, by_row, width)
            with when(tirx.Not(self.block.unmasked.covers(tile))):
                self._mask(tile, count)
            self._weigh(count)
            self.add_values(values, count, upcoming=keys + count)
        self._transpose(self.queries, self.sums, self.padded, self.rows)
        return self._state

    def _state(self, row: Expr) -> State:
        row_max, row_sum = (self.simd.splat(x[row]) for x in (self.row_max, self.row_sum))
        return State(row_max, row_sum, self.operands.vectors(self.queries + row * self.padded))

    def _transpose(self, target: Memory, source: Memory, lines: int, width: int) -> None:
        """`lines` lines of `width` become `width` lines. Both are whole vectors."""
        simd, lanes = self.simd, self.simd.lanes
        with loop(lines // lanes) as i, loop(width // lanes) as j:
            old, new = source + (i * width + j) * lanes, target + (j * lines + i) * lanes
            for n, line in enumerate(
                simd.transposed([simd.load(old, n * width) for n in range(lanes)])
            ):
                new[n * lines] = line

    def start(self) -> None:
        simd = self.simd
        with loop(self.rows) as row:
            query = self.block.query(row)
            for i, vector in enumerate(self.operands.scaled_query(query)):
                self.sums[row * self.padded + i * simd.lanes] = vector
            visible = self.operands.visible_keys(query)
            self.starts[row] = visible.start.astype("int32")
            self.stops[row] = visible.stop.astype("int32")
            if self.hook.reads_bias:
                self.bias_offsets[row] = self.operands.bias_row(query).base
        self._transpose(self.queries, self.sums, self.rows, self.padded)
        host.clear(self.sums, self.padded * self.rows)
        empty = self.operands.softmax.empty(simd.zero)
        for column in self.columns:
            self.row_max[column], self.row_sum[column] = empty.row_max, empty.row_sum

    def _widen(self, target: Memory, cached: TileRows, lines: Index, count: Expr) -> None:
        """Lines from count on repeat the last one, so nothing is read past the cache's end."""
        with loop(lines) as line:
            row = cached[let(tirx.min(line, count - 1))]
            for channel, live in self.simd.spans(self.spec.head_size):
                target[line * self.padded + channel] = self.operands.read_cache(row, channel, live)

    def new_sums(self, count: int, dtype: str) -> Sums:
        zero = self.simd.splat(tirx.const(0, dtype))
        return {cell: Variable(zero) for cell in product(range(count), self.columns)}

    def add_product(self, total: Variable, a: Expr, b: Expr) -> None:
        self.simd.accumulate(total, a, b)

    def multiply(
        self,
        scalars: list[Memory],
        stride: int,
        lines: Memory,
        depth: Index,
        upcoming: TileRows,
        done: Index,
        gaps: Memory | None = None,
    ) -> Sums:
        """Sums the products of `add_products`, and prefetches as much after `done`."""
        sums = self.new_sums(len(scalars), self.sum_type)
        if self.spec.pool in ("heads_first", "by_head"):
            upcoming = upcoming.as_if_even(done)

        def prefetch(k: Expr) -> None:
            upcoming.prefetch(done + k * (len(scalars) * self.steps_per_element), level=2)

        def add(cell: tuple[int, int], a: Expr, b: Expr) -> None:
            self.add_product(sums[cell], a, b)

        self.add_products(add, scalars, stride, lines, depth, prefetch, gaps)
        return sums

    def add_products(
        self,
        add: Add,
        scalars: list[Memory],
        stride: int,
        lines: Memory,
        depth: Index,
        prefetch: Callable[[Expr], None] = lambda _: None,
        gaps: Memory | None = None,
    ) -> None:
        """Adds scalars[i][k x stride] x lines[k] for each k. Only neighbours may have `gaps`."""
        simd = self.simd

        def step(k: Expr) -> None:
            prefetch(k)
            vectors = {c: let(simd.load(lines, k * self.rows + c)) for c in self.columns}
            # From one pointer, or LLVM would keep one for each scalar, and spill them.
            row = gaps and (scalars[0] + (k * stride + gaps[k])).rebased()
            for i, scalar in enumerate(scalars):
                factor = let(simd.splat(row[i] if row else scalar[k * stride]))
                for column, vector in vectors.items():
                    add((i, column), factor, vector)

        unrolled(depth, self.knobs.unroll, step)

    def dot_products(self, cached: TileRows, count: Expr, upcoming: TileRows) -> None:
        spec, per_step = self.spec, self.knobs.qk_keys
        copied = host.stack(per_step * self.padded)
        in_place = self.reads_in_place and spec.head_size == self.padded
        with loop(tirx.ceildiv(count, per_step)) as step:
            first = let(step * per_step)
            source, left = cached + first, let(count - first)
            if spec.paged and self.reads_in_place:
                scalars = [source[let(tirx.min(i, left - 1))].rebased() for i in range(per_step)]
            else:
                keys = source[0].unless(left < per_step, copied) if in_place else copied
                with when(left < per_step if in_place else tirx.const(True)):
                    self._widen(keys, source, per_step, left)
                scalars = [keys + i * self.padded for i in range(per_step)]
            sums = self.multiply(scalars, 1, self.queries, spec.head_size, upcoming + first, 0)
            for (i, column), total in sums.items():
                self.scores[(first + i) * self.rows + column] = total.get()

    def _make_logits(self, tile: Interval) -> None:
        sizes, lanes = self.operands.sizes, self.simd.lanes

        def by_keys() -> None:
            """A bias has one value a key for all the rows, as a padding mask does."""
            with loop(tile.size) as key:
                for column in self.columns:
                    self._apply_hook(tile, key, column, partial(shared_bias, key))

        def shared_bias(key: Expr) -> Expr:
            bias = self.operands.tensors["attention_bias"]
            return self.operands.scalar(bias + (offset + tile.start + key))

        def by_squares() -> None:
            with loop(len(self.columns)) as column, loop(tirx.ceildiv(tile.size, lanes)) as step:
                self._apply_to_square(column * lanes, step * lanes, tile)

        if self.hook.reads_bias:
            offset = let(self.bias_offsets[0])
            branch(tirx.all(sizes["bias_heads"] == 1, sizes["bias_rows"] == 1), by_keys, by_squares)
        elif not self.hook.is_only_scale:
            by_keys()

    def _apply_hook(self, tile: Interval, key: Expr, column: Index, bias: score.Bias) -> None:
        """To one key of a vector of rows."""
        query = self.block.query(tirx.Ramp(i64(column), i64(1), self.simd.lanes))
        scores, places = self.scores + (key * self.rows + column), (query.head, query.position)
        scores[0] = self.operands.logit(self.simd.load(scores), *places, tile.start + key, bias)

    def _apply_to_square(self, first_row: Expr, first_key: Expr, tile: Interval) -> None:
        """Of lanes x lanes, whose bias is transposed in registers."""
        simd, lanes, position = self.simd, self.simd.lanes, let(tile.start + first_key)
        bias = self.operands.tensors["attention_bias"] + position
        left = let(self.operands.sizes["bias_columns"] - position)
        square = host.stack(lanes * lanes)

        def whole() -> None:
            for i in range(lanes):
                source = bias + self.bias_offsets[first_row + i]
                square[i * lanes] = simd.load(source)
                host.prefetch(source, self.tile_size + lanes, level=2)

        def ragged() -> None:
            with loop(lanes) as i:
                simd.convert(square + i * lanes, bias + self.bias_offsets[first_row + i], left)

        branch(left >= lanes, whole, ragged)
        lines = simd.transposed([simd.load(square, i * lanes) for i in range(lanes)])
        for key in range(lanes):
            self._apply_hook(tile, first_key + key, first_row, partial(lines.__getitem__, key))

    def _mask(self, tile: Interval, count: Expr) -> None:
        simd = self.simd
        visible = {
            c: Interval(let(self.starts.read(c, simd.lanes)), let(self.stops.read(c, simd.lanes)))
            for c in self.columns
        }
        with loop(count) as key:
            position = let(simd.splat((tile.start + key).astype("int32")))
            for column, interval in visible.items():
                at = key * self.rows + column
                value = simd.load(self.scores, at)
                self.scores[at] = self.operands.softmax.masked(value, interval.contains(position))

    def _weigh(self, count: Expr) -> None:
        """Turns the tile's scores into weights, and moves the softmax state past the tile."""
        simd, softmax = self.simd, self.operands.softmax
        highest = {c: Variable(simd.load(self.row_max, c)) for c in self.columns}
        with loop(count) as key:
            for column, top in highest.items():
                top.set(tirx.Max(simd.load(self.scores, key * self.rows + column), top.get()))
        maxima, totals = {}, {}
        for column in self.columns:
            old = State(let(simd.load(self.row_max, column)), simd.load(self.row_sum, column))
            state, self.rescales[column] = softmax.raised(old, highest[column].get())
            self.row_max[column] = maxima[column] = state.row_max
            self.row_sum[column], totals[column] = state.row_sum, Variable(simd.zero)
        with loop(count) as key:
            for column, total in totals.items():
                at = key * self.rows + column
                self.scores[at] = weight = softmax.weight(
                    simd.load(self.scores, at), maxima[column]
                )
                total.set(total.get() + weight)
        for column, total in totals.items():
            self.row_sum[column] = simd.load(self.row_sum, column) + total.get()

    def add_values(self, cached: TileRows, count: Expr, upcoming: TileRows) -> None:
        values, stride, gaps = cached.memory, self.spec.cache_width, cached.gaps
        if not self.reads_in_place:
            values, stride, gaps = host.stack(self.tile_size * self.padded), self.padded, None
            self._widen(values, cached, count, count)
        self.add_weighted(values, stride, count, count, upcoming, gaps)

    def clear_weights(self, start: Expr, stop: Expr) -> None:
        with loop(stop - start) as key:
            for column in self.columns:
                self.scores[(start + key) * self.rows + column] = self.simd.zero

    def add_weighted(
        self,
        values: Memory,
        stride: int,
        lines: Expr,
        count: Expr,
        upcoming: TileRows,
        gaps: Memory | None = None,
    ) -> None:
        """The values of `count` keys, and their weights, each take so many lines."""
        for first, channels in blocks(self.spec.head_size, self.knobs.pv_channels):
            scalars, done = [values + (first + i) for i in range(channels)], let(first * count)
            sums = self.multiply(scalars, stride, self.scores, lines, upcoming, done, gaps)
            for (i, column), added in sums.items():
                self.add_to_sums(first + i, column, added.get())

    def add_to_sums(self, channel: Index, column: int, added: Expr) -> None:
        at = channel * self.rows + column
        kept, rescale = self.simd.load(self.sums, at), self.simd.load(self.rescales, column)
        self.sums[at] = self.simd.fma(kept, rescale, added)
