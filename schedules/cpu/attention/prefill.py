"""Attention for many rows. Vector lanes run along the rows.

Keys and values are broadcast straight from the cache, so they are never transposed, and the
softmax needs no reduction across lanes.
"""

from __future__ import annotations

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
    let,
    loop,
    unrolled,
    when,
)
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.tasks import Result, Task
from gqa_compiler.schedules.cpu.machine import Machine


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

    def block(self, task: Task) -> Result:
        return _Block(task, self).run()


class _Block:
    """Scratch arrays are transposed: a line holds one key or channel for all the rows."""

    def __init__(self, task: Task, knobs: PrefillKnobs) -> None:
        self.task, self.knobs, self.operands = task, knobs, task.cache.operands
        self.spec, self.simd = self.operands.spec, self.operands.simd
        machine = self.operands.machine
        self.rows, self.padded = knobs.rows(machine), machine.padded(self.spec.head_size)
        self.columns = range(0, self.rows, machine.lanes)
        self.tile_size = knobs.qk_steps * knobs.qk_keys
        self.queries, self.sums = (host.stack(self.padded * self.rows) for _ in range(2))
        self.scores = host.stack(machine.padded(self.tile_size) * self.rows)
        self.peaks, self.totals, self.decays = (host.stack(self.rows) for _ in range(3))
        self.starts, self.stops = (host.stack(self.rows, "int32") for _ in range(2))
        self.bias_offsets = host.stack(self.rows, "int64")

    def run(self) -> Result:
        self._start()
        with self.task.tiles(self.tile_size) as (tile, keys, values):
            count = let(tile.size)
            self._dot_products(keys, count, upcoming=values)
            self._transform(tile, count)
            with when(tirx.Not(self.task.unmasked.covers(tile))):
                self._mask(tile, count)
            self._weigh(count)
            self._add_values(values, count, upcoming=keys + count * self.spec.cache_width)
        self._transpose(self.queries, self.sums, self.padded, self.rows)
        return Result(self.peaks, self.totals, self.queries)

    def _transpose(
        self, target: Memory, source: Memory, lines: Index, width: int, stride: int = 0
    ) -> None:
        """`lines` lines of `width` become `width` lines, `stride` apart. Both are whole vectors."""
        simd, lanes = self.simd, self.simd.lanes
        stride = stride or lines
        with loop(lines // lanes) as i, loop(width // lanes) as j:
            old, new = source + (i * width + j) * lanes, target + (j * stride + i) * lanes
            for n, line in enumerate(
                simd.transposed([simd.load(old, n * width) for n in range(lanes)])
            ):
                new[n * stride] = line

    def _start(self) -> None:
        simd = self.simd
        with loop(self.rows) as row:
            for i, vector in enumerate(self.task.query(row)):
                self.sums[row * self.padded + i * simd.lanes] = vector
            visible = self.task.visible_keys(row)
            self.starts[row] = visible.start.astype("int32")
            self.stops[row] = visible.stop.astype("int32")
            if self.spec.bias:
                self.bias_offsets[row] = self.task.bias_offset(row)
        self._transpose(self.queries, self.sums, self.rows, self.padded)
        host.clear(self.sums, self.padded * self.rows)
        empty = self.operands.softmax.empty(simd.zero)
        for column in self.columns:
            self.peaks[column], self.totals[column] = empty.peak, empty.total

    def _widen(self, target: Memory, cached: Memory, lines: Index, count: Expr) -> None:
        """Lines from count on repeat the last one, so nothing is read past the cache's end."""
        with loop(lines) as line:
            row = cached + tirx.min(line, count - 1) * self.spec.cache_width
            for channel, live in self.simd.spans(self.spec.head_size):
                target[line * self.padded + channel] = self.operands.read_cache(row, channel, live)

    def _multiply(
        self, scalars: list[Memory], stride: int, lines: Memory, depth: Index, upcoming: Memory
    ) -> dict[tuple[int, int], Variable]:
        """Sums scalars[i][k x stride] x lines[k] over k, and meanwhile prefetches as much."""
        simd = self.simd
        sums = {cell: Variable(simd.zero) for cell in product(range(len(scalars)), self.columns)}

        def step(k: Expr) -> None:
            host.prefetch(upcoming, k * len(scalars) // self.spec.packing, level=2)
            vectors = {c: let(simd.load(lines, k * self.rows + c)) for c in self.columns}
            for i, scalar in enumerate(scalars):
                factor = let(simd.splat(scalar[k * stride]))
                for column, vector in vectors.items():
                    simd.accumulate(sums[i, column], factor, vector)

        unrolled(depth, self.knobs.unroll, step)
        return sums

    def _dot_products(self, cached: Memory, count: Expr, upcoming: Memory) -> None:
        spec, per_step = self.spec, self.knobs.qk_keys
        copied = host.stack(per_step * self.padded)
        in_place = spec.cache_dtype == "float32" and spec.head_size == self.padded
        with loop(tirx.ceildiv(count, per_step)) as step:
            first = let(step * per_step)
            source, left = cached + first * spec.cache_width, let(count - first)
            keys = source.unless(left < per_step, copied) if in_place else copied
            with when(left < per_step if in_place else tirx.const(True)):
                self._widen(keys, source, per_step, left)
            scalars = [keys + i * self.padded for i in range(per_step)]
            ahead = upcoming + first * spec.cache_width
            sums = self._multiply(scalars, 1, self.queries, spec.head_size, ahead)
            for (i, column), total in sums.items():
                self.scores[(first + i) * self.rows + column] = total.get()

    def _transform(self, tile: Interval, count: Expr) -> None:
        spec, simd = self.spec, self.simd
        if spec.softcap:
            with loop(count) as key:
                for at in (key * self.rows + column for column in self.columns):
                    self.scores[at] = score.capped(spec, simd, simd.load(self.scores, at))
        if spec.bias:
            sizes = self.operands.sizes
            shared = tirx.all(sizes["bias_heads"] == 1, sizes["bias_rows"] == 1)
            branch(shared, partial(self._add_shared_bias, tile), partial(self._add_bias, tile))
        if self.task.scores_out is not None:
            width = self.operands.machine.padded(self.tile_size)
            by_row = host.stack(self.rows * width)
            self._transpose(by_row, self.scores, width, self.rows)
            with loop(self.task.live_rows) as row:
                host.copy(self.task.scores_row(row) + tile.start, by_row + row * width, count)

    def _add_shared_bias(self, tile: Interval) -> None:
        """One value a key for all the rows, as a padding mask has."""
        simd = self.simd
        bias = self.operands.tensors["attention_bias"] + (self.bias_offsets[0] + tile.start)
        with loop(tile.size) as key:
            value = let(simd.splat(widen(bias[key], bias.dtype)))
            for at in (key * self.rows + column for column in self.columns):
                self.scores[at] = score.biased(self.spec, simd.load(self.scores, at), value)

    def _add_bias(self, tile: Interval) -> None:
        lanes = self.simd.lanes
        with loop(len(self.columns)) as column, loop(tirx.ceildiv(tile.size, lanes)) as step:
            self._add_bias_square(column * lanes, step * lanes, tile)

    def _add_bias_square(self, first_row: Expr, first_key: Expr, tile: Interval) -> None:
        """Adds a square of lanes x lanes, which is transposed in registers."""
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
        scores = self.scores + (first_key * self.rows + first_row)
        for key, line in enumerate(
            simd.transposed([simd.load(square, i * lanes) for i in range(lanes)])
        ):
            scores[key * self.rows] = score.biased(
                self.spec, simd.load(scores, key * self.rows), line
            )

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
        highest = {c: Variable(simd.load(self.peaks, c)) for c in self.columns}
        with loop(count) as key:
            for column, peak in highest.items():
                peak.set(tirx.Max(simd.load(self.scores, key * self.rows + column), peak.get()))
        peaks, totals = {}, {}
        for column in self.columns:
            old = State(let(simd.load(self.peaks, column)), simd.load(self.totals, column))
            state, self.decays[column] = softmax.raised(old, highest[column].get())
            self.peaks[column] = peaks[column] = state.peak
            self.totals[column], totals[column] = state.total, Variable(simd.zero)
        with loop(count) as key:
            for column, total in totals.items():
                at = key * self.rows + column
                self.scores[at] = weight = softmax.weight(simd.load(self.scores, at), peaks[column])
                total.set(total.get() + weight)
        for column, total in totals.items():
            self.totals[column] = simd.load(self.totals, column) + total.get()

    def _add_values(self, cached: Memory, count: Expr, upcoming: Memory) -> None:
        spec, simd = self.spec, self.simd
        values, stride = cached, spec.head_size
        if spec.cache_dtype != "float32":
            values, stride = host.stack(self.tile_size * self.padded), self.padded
            self._widen(values, cached, count, count)
        for first, channels in blocks(spec.head_size, self.knobs.pv_channels):
            scalars = [values + (first + i) for i in range(channels)]
            ahead = upcoming + first * count // spec.packing
            for (i, column), added in self._multiply(
                scalars, stride, self.scores, count, ahead
            ).items():
                at = (first + i) * self.rows + column
                kept, decay = simd.load(self.sums, at), simd.load(self.decays, column)
                self.sums[at] = simd.fma(kept, decay, added.get())
