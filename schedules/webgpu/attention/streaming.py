"""Flash decoding, for a few rows. Keys and values go from memory straight into registers.

A few threads share each key to find its scores. To apply the weights, a thread takes one piece of
the channels and every so many keys; these ways are merged at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Variable, kernel_name, let, when
from gqa_compiler.schedules.gpu.threads import (
    THREAD,
    Shared,
    any_in_block,
    i32,
    strided,
    sync_block,
)
from gqa_compiler.schedules.webgpu import device, limits
from gqa_compiler.schedules.webgpu.attention.merge import Slots, slot_vectors
from gqa_compiler.schedules.webgpu.attention.operands import kernel
from gqa_compiler.schedules.webgpu.attention.rows import (
    LANES,
    VECTOR,
    VECTOR_BYTES,
    head_pieces,
    piece_vectors,
    vectors_of,
    zero,
)
from gqa_compiler.schedules.webgpu.attention.workgroup import (
    WeightedSums,
    Workgroup,
    paired,
)

_FEWEST_CHANNEL_LANES = 8
_DEFAULT_VECTORS = limits.DEFAULT_LIMITS[limits.WORKGROUP_BYTES] // VECTOR_BYTES


@dataclass(frozen=True)
class StreamingKnobs:
    threads: int
    rows: int
    key_lanes: int  # threads that share a key
    thread_keys: int  # keys of a tile that each of them takes
    workgroups: int  # the keys are split until there are this many

    @property
    def tile(self) -> int:
        return self.threads // self.key_lanes * self.thread_keys


class StreamingLayout:
    """Workgroup memory holds queries, partial dot products and logits, and at the end the ways."""

    def __init__(self, spec: AttentionSpec, knobs: StreamingKnobs) -> None:
        self.pieces, self.vectors = head_pieces(spec), piece_vectors(spec)
        self.padded = self.pieces + -self.pieces % knobs.key_lanes
        self.groups = -(-knobs.rows // LANES)
        wanted = max(1 << (self.pieces - 1).bit_length(), _FEWEST_CHANNEL_LANES, knobs.key_lanes)
        self.channel_lanes = min(wanted, knobs.threads)
        self.ways = knobs.threads // self.channel_lanes
        self.dots = knobs.rows * self.padded * self.vectors
        self.logits = self.dots + self.groups * knobs.tile * knobs.key_lanes
        of_row = self.ways * slot_vectors(spec)
        rounds = -(-knobs.rows // max(_DEFAULT_VECTORS // of_row, 1))
        self.merged_rows = -(-knobs.rows // rounds)
        self.size = max(self.logits + self.groups * knobs.tile, self.merged_rows * of_row)


@cache
def streaming(
    spec: AttentionSpec, knobs: StreamingKnobs, *, appends: bool, is_split: bool
) -> PrimFunc:
    """To append, one block must hold all the rows of a kv head. Unsplit, it reports faults."""
    name = kernel_name("attend_streaming", spec, knobs, appends, is_split)
    return kernel(name, knobs.threads, lambda: _Stream(spec, knobs, is_split).run(appends))


class _Stream(Workgroup):
    def __init__(self, spec: AttentionSpec, knobs: StreamingKnobs, is_split: bool) -> None:
        super().__init__(spec, knobs.rows, knobs.tile, reports=spec.paged or not is_split)
        self.is_split = is_split
        layout = self.layout = StreamingLayout(spec, knobs)
        self.knobs, self.memory = knobs, Shared.of(layout.size, VECTOR)
        self.key, self.key_lane = paired(knobs.key_lanes)
        self.way = let(THREAD // layout.channel_lanes)
        starts = range(0, layout.pieces, layout.channel_lanes)
        self.own_pieces = [let(THREAD % layout.channel_lanes + start) for start in starts]
        self.saw_holes = Variable(tirx.const(False))

    def run(self, appends: bool) -> None:
        with self.unless_empty():
            self._attend(appends)
        if appends and self.spec.paged:
            self.operands.check_lengths(self.entry, self.knobs.threads)
            with when(self.saw_holes.get()):
                self.operands.check_blocks(self.entry, self.keys, None)

    def _attend(self, appends: bool) -> None:
        knobs, layout, rows = self.knobs, self.layout, self.operands.cache_rows
        self._stage_queries()
        if appends:
            self._append()
            device.sync_storage()
        sync_block()
        sums = WeightedSums(self.operands, knobs.rows, len(self.own_pieces) * layout.vectors)
        with strided(self.keys.start, self.keys.stop, knobs.tile) as first:
            apart, lanes = knobs.threads // knobs.key_lanes, knobs.key_lanes
            pieces = [self.inside(self.key_lane + i) for i in range(0, layout.padded, lanes)]
            places = [self.cache_row(first + self.key + i) for i in range(0, knobs.tile, apart)]
            own = (first + self.way + i for i in range(0, knobs.tile, layout.ways))
            value_rows, have_rows = zip(*map(self.cache_place, own), strict=True)
            keys = [[rows.fetch(self.cache.keys, at, piece) for at in places] for piece in pieces]
            pieces = list(map(self.inside, self.own_pieces))
            values = [[rows.fetch(self.cache.values, at, p) for p in pieces] for at in value_rows]
            self._multiply(keys)
            sync_block()
            self._find_logits(first)
            sync_block()
            self._apply(sums, values, have_rows)
        self._write(sums)

    def _stage_queries(self) -> None:
        operands, padded, vectors = self.operands, self.layout.padded, self.layout.vectors
        for item in device.shares(self.knobs.rows * padded, self.knobs.threads):
            row, piece = let(item // padded), let(item % padded)
            values = operands.new_piece("query", self.query(row), piece)
            for i, x in enumerate(operands.scaled_query(values, self.kv_head, piece, padded)):
                self.memory[row * (padded * vectors) + piece + i * padded] = x

    def _append(self) -> None:
        """Each split stores the new keys that it is about to read. The last threads do it."""
        past, pieces, threads = self.entry.past, self.layout.pieces, self.knobs.threads
        first = let(tirx.max(self.keys.start, past))
        count = let((self.keys.stop - first) * pieces)
        with (
            when(~self.operands.is_appended),
            strided(threads - 1 - THREAD, count, threads) as item,
        ):
            new = TokenHead(self.entry, let(first - past + item // pieces), self.kv_head)
            self.operands.append(self.cache, new, let(item % pieces))
        if self.spec.paged:
            idle = THREAD ^ (threads // 2)  # those in the middle neither stage nor append
            races = partial(self.operands.others_write, self.entry, self.keys, threads, idle)
            with (
                when(self.operands.may_race),
                when(any_in_block(races())),
                strided(THREAD, i32(self.operands.sizes["tokens"]) * pieces, threads) as item,
            ):
                new = TokenHead(*self.operands.new_token(i32(0), let(item // pieces)), self.kv_head)
                with when(new.is_real):
                    self.operands.append(self.cache, new, let(item % pieces))

    def _multiply(self, keys: list[list[list[Expr]]]) -> None:
        """Takes what was fetched for each of the thread's pieces and keys."""
        knobs, layout = self.knobs, self.layout
        sums = [[zero()] * knobs.rows for _ in range(knobs.thread_keys)]
        for number, fetched in enumerate(keys):
            decoded = [self.operands.cache_rows.decoded(x) for x in fetched]
            for row in range(knobs.rows):
                for i in range(layout.vectors):
                    at = (row * layout.vectors + i) * layout.padded + number * knobs.key_lanes
                    query = let(self.memory[self.key_lane + at])
                    for own, key in zip(sums, decoded, strict=True):
                        own[row] = let(device.fma(query, key[i], own[row]))
        place = let(self.key_lane * (layout.groups * knobs.tile) + self.key)
        for number, own in enumerate(sums):
            first = layout.dots + number * (knobs.threads // knobs.key_lanes)
            dots = vectors_of([reduce(tirx.Add, device.lanes(x)) for x in own])
            for group, vector in enumerate(dots):
                self.memory[place + (first + group * knobs.tile)] = vector

    def _find_logits(self, first: Expr) -> None:
        operands, layout, tile = self.operands, self.layout, self.knobs.tile
        count = layout.groups * tile
        for item in device.shares(count, self.knobs.threads):
            parts = (self.memory[item + at] for at in range(layout.dots, layout.logits, count))
            row, key = let(item // tile * LANES), let(first + item % tile)
            queries = [self.query(row + i) for i in range(LANES)]
            logits = operands.logits(let(reduce(tirx.Add, parts)), queries, key)
            seen = operands.visible(queries, self.keys.stop)
            has_row = self.has(key)
            if self.spec.paged:
                self.saw_holes.set(tirx.any(self.saw_holes.get(), ~has_row))
            visible = seen.contains(device.splat(tirx.Select(has_row, key, i32(-1)), LANES))
            self.memory[item + layout.logits] = operands.softmax.masked(logits, visible)

    def _apply(
        self, sums: WeightedSums, values: list[list[list[Expr]]], have_rows: Sequence[Expr]
    ) -> None:
        """Takes what was fetched for each of the thread's keys and pieces."""
        layout, tile, weights = self.layout, self.knobs.tile, []
        for group in range(layout.groups):
            first = layout.logits + group * tile
            places = range(first, first + tile, layout.ways)
            logits = [let(self.memory[self.way + at]) for at in places]
            weights.append(sums.weigh(group, reduce(tirx.Max, logits), logits))
        for fetched, has_row, *own in zip(values, have_rows, *weights, strict=True):
            sums.add(own, [x for piece in fetched for x in self.value(piece, has_row)])

    def _write(self, sums: WeightedSums) -> None:
        layout, knobs, ways = self.layout, self.knobs, self.layout.ways
        slots = Slots(layout.pieces, layout.vectors, self.memory)
        for first in range(0, knobs.rows, layout.merged_rows):
            count = min(layout.merged_rows, knobs.rows - first)
            sync_block()
            for number, piece in enumerate(self.own_pieces):
                with when(piece < layout.pieces):
                    for row in range(count):
                        state = sums.of_row(first + row, number, layout.vectors)
                        slots.write(self.way + row * ways, piece, state)
            sync_block()
            for item in device.shares(count * layout.pieces, knobs.threads):
                row, piece = let(item // layout.pieces), let(item % layout.pieces)
                with when(first + row < self.rows):
                    parts = [slots.read(row * ways + way, piece) for way in range(ways)]
                    state = self.operands.softmax.merge(parts)
                    self.write(self.query(first + row), piece, state, is_split=self.is_split)
