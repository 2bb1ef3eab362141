"""Attention for a few rows. Vector lanes run along the channels, so none is idle.

The cache is streamed once and converted in registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import score
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import Index, Memory, Variable, blocks, let, loop, when
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention.tasks import Result, Task
from gqa_compiler.schedules.cpu.machine import CACHE_LINE, Machine


@dataclass(frozen=True)
class DecodeKnobs:
    block_rows: int  # rows of a task
    qk_keys: int  # Q K^T keeps qk_keys x block_rows sums in registers; a power of two
    pv_vectors: int  # P V keeps pv_vectors x block_rows
    key_tile: int = 256  # a multiple of the lanes
    prefetch: int = 32  # keys ahead; 0 leaves it to the processor
    prefetch_level: int = 1
    tasks_per_thread: int = 2
    # P V makes all its passes over this many keys before it goes on, to stay behind the prefetch.
    pv_keys: int = 16
    qk_channels: int = 128  # in one turn of Q K^T's loop

    def rows(self, machine: Machine) -> int:
        return self.block_rows

    def block(self, task: Task) -> Result:
        return _Block(task, self).run()


class _Block:
    def __init__(self, task: Task, knobs: DecodeKnobs) -> None:
        self.task, self.knobs, self.operands = task, knobs, task.cache.operands
        self.spec, self.simd = self.operands.spec, self.operands.simd
        self.rows, self.padded = knobs.block_rows, self.operands.machine.padded(self.spec.head_size)
        self.queries, self.sums = (host.stack(self.rows * self.padded) for _ in range(2))
        self.scores = host.stack(self.rows * knobs.key_tile)
        # Per row: the peak and the decay in every lane, and a total that is spread over the lanes.
        self.peaks, self.totals, self.decays = (
            host.stack(self.rows * self.simd.lanes) for _ in range(3)
        )
        self.bias_offsets = host.stack(self.rows, "int64")

    def run(self) -> Result:
        simd, lanes = self.simd, self.simd.lanes
        empty = self.operands.softmax.empty(simd.zero)
        with loop(self.rows) as row:
            for i, vector in enumerate(self.task.query(row)):
                self.queries[row * self.padded + i * lanes] = vector
                self.sums[row * self.padded + i * lanes] = simd.zero
            self.peaks[row * lanes], self.totals[row * lanes] = empty.peak, empty.total
            if self.spec.bias:
                self.bias_offsets[row] = self.task.bias_offset(row)
        with self.task.tiles(self.knobs.key_tile) as (tile, keys, values):
            count = let(tile.size)
            steps = let(tirx.ceildiv(count, lanes))
            self._dot_products(keys, count, steps)
            self._transform(tile, count, steps)
            self._weigh(steps)
            self._add_values(values, count)
        result = Result(host.stack(self.rows), host.stack(self.rows), self.sums)
        with loop(self.rows) as row:
            result.peaks[row] = self.peaks[row * lanes]
            result.totals[row] = simd.first(
                simd.across(simd.load(self.totals, row * lanes), tirx.Add)
            )
        return result

    def _prefetch(self, rows: Memory, offset: Index, channels: range) -> None:
        """Asks for the lines, some keys ahead, that start within these channels after `offset`.

        Keys and values are fetched at the pace at which they are used, which keeps memory busy.
        """
        spec, knobs = self.spec, self.knobs
        line = CACHE_LINE // rows.itemsize * spec.packing
        for channel in (c for c in channels if knobs.prefetch and c % line == 0):
            ahead = offset + channel + knobs.prefetch * spec.head_size
            host.prefetch(rows, ahead // spec.packing, level=knobs.prefetch_level)

    def _dot_products(self, keys: Memory, count: Expr, steps: Expr) -> None:
        spec, simd, lanes = self.spec, self.simd, self.simd.lanes
        together, width = self.knobs.qk_keys, spec.cache_width
        groups = lanes // together
        partial = host.stack(self.rows * groups * lanes)
        with loop(steps) as step:
            with loop(groups) as group:
                first = let(step * lanes + group * together)
                # Lanes past the end repeat the last key, and are masked later.
                lines = [keys + tirx.min(first + i, count - 1) * width for i in range(together)]
                sums = {
                    cell: Variable(simd.zero) for cell in product(range(self.rows), range(together))
                }
                for start, size in self._channel_blocks():
                    done = let(first * spec.head_size + start * together)
                    for offset, live in simd.spans(size):
                        self._prefetch(
                            keys, done, range(offset * together, (offset + live) * together)
                        )
                        channel = start + offset
                        vectors = [
                            let(self.operands.read_cache(line, channel, live)) for line in lines
                        ]
                        for row in range(self.rows):
                            query = let(simd.load(self.queries, row * self.padded + channel))
                            for i, vector in enumerate(vectors):
                                simd.accumulate(sums[row, i], query, vector)
                for row in range(self.rows):
                    packed = simd.lane_sums([sums[row, i].get() for i in range(together)])
                    partial[(row * groups + group) * lanes] = packed
            for row in range(self.rows):
                pieces = [simd.load(partial, (row * groups + g) * lanes) for g in range(groups)]
                self.scores[row * self.knobs.key_tile + step * lanes] = simd.lane_sums(
                    pieces, together
                )

    def _channel_blocks(self) -> Iterator[tuple[Index, int]]:
        """Unrolled, a long head's prefetches would bunch up and its queries would be spilled."""
        head, size = self.spec.head_size, self.knobs.qk_channels
        zero = self.operands.batch >> 62  # LLVM cannot tell, so it keeps the loop
        return blocks(head, size, zero if head // size > 1 else 0)

    def _transform(self, tile: Interval, count: Expr, steps: Expr) -> None:
        spec, simd, task = self.spec, self.simd, self.task
        if spec.softcap or spec.bias or task.scores_out is not None:
            with loop(self.rows) as row:
                scores = self.scores + row * self.knobs.key_tile
                bias = (
                    self.operands.tensors["attention_bias"] + (self.bias_offsets[row] + tile.start)
                    if spec.bias
                    else None
                )
                with loop(steps) as step:
                    at = let(step * simd.lanes)
                    value = score.capped(spec, simd, simd.load(scores, at))
                    if bias is not None:
                        host.prefetch(bias, at + self.knobs.key_tile)
                        value = score.biased(spec, value, simd.load_some(bias, at, count - at))
                    scores[at] = value
                if task.scores_out is not None:
                    host.copy(task.scores_row(row) + tile.start, scores, count)
        whole = tirx.all(task.unmasked.covers(tile), count % simd.lanes == 0)
        with when(tirx.Not(whole)), loop(self.rows) as row:
            visible = task.visible_keys(row)
            bounds = visible.start, tirx.min(visible.stop, tile.stop)
            interval = Interval(*(let(simd.splat(bound.astype("int32"))) for bound in bounds))
            with loop(steps) as step:
                at = row * self.knobs.key_tile + step * simd.lanes
                shown = interval.contains(simd.positions(tile.start + step * simd.lanes))
                self.scores[at] = self.operands.softmax.masked(simd.load(self.scores, at), shown)

    def _weigh(self, steps: Expr) -> None:
        """Turns the tile's scores into weights. Rows are interleaved to hide the latency."""
        simd, lanes, softmax = self.simd, self.simd.lanes, self.operands.softmax
        lines = [self.scores + row * self.knobs.key_tile for row in range(self.rows)]
        highest = [Variable(simd.load(line)) for line in lines]
        with loop(steps - 1) as step:
            for line, peak in zip(lines, highest, strict=True):
                peak.set(tirx.Max(simd.load(line, (step + 1) * lanes), peak.get()))
        peaks, totals = [], []
        for row, peak in enumerate(highest):
            old = State(
                let(simd.load(self.peaks, row * lanes)), simd.load(self.totals, row * lanes)
            )
            state, self.decays[row * lanes] = softmax.raised(old, simd.across(peak.get(), tirx.Max))
            self.peaks[row * lanes] = state.peak
            peaks.append(state.peak)
            totals.append(Variable(state.total))
        with loop(steps) as step:
            for line, top, total in zip(lines, peaks, totals, strict=True):
                line[step * lanes] = weight = softmax.weight(simd.load(line, step * lanes), top)
                total.set(total.get() + weight)
        for row, total in enumerate(totals):
            self.totals[row * lanes] = total.get()

    def _add_values(self, values: Memory, count: Expr) -> None:
        run = self.knobs.pv_keys
        with loop(tirx.ceildiv(count, run)) as i:
            first = let(i * run)
            line = values + first * self.spec.cache_width
            self._add_run(line, self.scores + first, let(tirx.min(count - first, run)))
            for row in range(self.rows):
                self.decays[row * self.simd.lanes] = self.simd.splat(1.0)

    def _add_run(self, values: Memory, weights: Memory, count: Expr) -> None:
        spec, simd, width = self.spec, self.simd, self.spec.cache_width
        for start, size in blocks(spec.head_size, self.knobs.pv_vectors * simd.lanes):
            spans, done = simd.spans(size), let(start * count)
            # Starting from zero, not from the running sums, keeps LLVM from spilling these.
            sums = {(row, at): Variable(simd.zero) for row in range(self.rows) for at, _ in spans}
            with loop(count) as key:
                self._prefetch(values, done + key * size, range(size))
                line = values + key * width
                vectors = {
                    at: let(self.operands.read_cache(line, start + at, live)) for at, live in spans
                }
                for row in range(self.rows):
                    weight = let(simd.splat(weights[row * self.knobs.key_tile + key]))
                    for at, vector in vectors.items():
                        simd.accumulate(sums[row, at], weight, vector)
            for (row, at), added in sums.items():
                channel = row * self.padded + start + at
                kept, decay = (
                    simd.load(self.sums, channel),
                    simd.load(self.decays, row * simd.lanes),
                )
                self.sums[channel] = simd.fma(kept, decay, added.get())
