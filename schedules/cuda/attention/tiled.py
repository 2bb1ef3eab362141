"""Attention with mma.sync, for decoding and for prompts, on sm_80 and later.

A block takes some packed queries of one kv head, and one split of their keys. Its warps divide
the rows (prompts) or each tile's keys (decoding). Tiles arrive through a ring of asynchronous
copies. A quantized cache is multiplied as it lies: its rows are read as 16-bit units of two or
four codes, and the channels of the query and the output are permuted to match.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import quantization
from gqa_compiler.attention.lengths import is_borrowed
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import device, matrix, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.cache_update import append_head
from gqa_compiler.schedules.cuda.attention.operands import (
    Cache,
    Operands,
    Partials,
    Query,
    cache_bits,
    row_bytes,
)
from gqa_compiler.schedules.cuda.attention.strip import RowBlock, Strip
from gqa_compiler.schedules.cuda.device import (
    BLOCK,
    LANE,
    THREAD,
    WARP_INDEX,
    Registers,
    f32,
    u32,
)
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.cuda.memory import VECTOR_BYTES
from gqa_compiler.schedules.emit import Index, i64, kernel_name, let, when

MAX_HEAD_SIZE = 256
_SPAN = 8
_LINE_BYTES = 128


@dataclass(frozen=True)
class TiledKnobs:
    row_warps: int
    strips: int  # of 16 rows, for each warp
    key_warps: int
    warp_keys: int  # of a tile, for each of the key warps
    stages: int
    blocks_per_multiprocessor: int  # the keys are split until there are this many
    appends: bool  # whether the kernel stores the new keys and values itself

    @property
    def rows(self) -> int:
        return self.row_warps * self.strips * matrix.ROWS

    @property
    def keys(self) -> int:
        return self.key_warps * self.warp_keys

    @property
    def threads(self) -> int:
        return self.row_warps * self.key_warps * WARP


def fits_tensor_cores(spec: AttentionSpec) -> bool:
    regular = spec.head_size % _SPAN == 0 and spec.head_size <= MAX_HEAD_SIZE
    return regular and spec.dtype != "float32" and spec.qk_output == "none"


class Layout:
    """Shared memory: the queries and the ring, and in the end each warp's sums."""

    def __init__(self, spec: AttentionSpec, knobs: TiledKnobs) -> None:
        self.parts = 16 // cache_bits(spec)  # channels in a unit
        self.steps = -(-spec.head_size // (self.parts * matrix.DEPTH))  # of 16 units
        self.width = self.steps * self.parts * matrix.DEPTH  # channels, padded with zeros
        self.row_bytes = 2 * self.steps * matrix.DEPTH
        # A swizzle, or an odd number of vectors in a row, puts eight rows in different banks.
        self._swizzled = self.row_bytes % _LINE_BYTES == 0
        self.query_pitch = 2 * self.width + VECTOR_BYTES
        self.pitch = self.row_bytes + (0 if self._swizzled else VECTOR_BYTES)
        self.sums_pitch = 4 * self.width + 2 * VECTOR_BYTES  # the state follows the sums
        self.ring = knobs.rows * self.query_pitch
        self.tile = knobs.keys * self.pitch
        sums = knobs.key_warps * knobs.rows * self.sums_pitch
        self.size = max(self.ring + 2 * knobs.stages * self.tile, sums)

    def place(self, row: Expr, byte: Expr, further: int = 0) -> Expr:
        """The offset in a tile of `byte + further`. The two must have no bit in common."""
        if not self._swizzled:
            return row * self.pitch + byte + further
        lines, inside = divmod(further, _LINE_BYTES)
        return row * self.pitch + (byte ^ (row % 8 * VECTOR_BYTES) ^ inside) + lines * _LINE_BYTES


def tiled(spec: AttentionSpec, machine: Machine, knobs: TiledKnobs) -> PrimFunc:
    """Grid: (row blocks x kv heads, splits, batch)."""
    return device.kernel(
        kernel_name("attend_tiled", spec, machine, knobs),
        knobs.threads,
        lambda: _Kernel(spec, knobs).run(),
        shared_bytes=Layout(spec, knobs).size,
        machine=machine,
    )


class _Kernel:
    def __init__(self, spec: AttentionSpec, knobs: TiledKnobs) -> None:
        self.spec, self.knobs, self.layout = spec, knobs, Layout(spec, knobs)
        operands = self.operands = Operands(spec, reports=knobs.appends)
        self.cache, self.partials = Cache.parameter(spec), Partials.parameter()
        self.shared = memory.shared_memory()
        self.warp_row = let(WARP_INDEX // knobs.key_warps * (knobs.strips * matrix.ROWS))
        self.key_warp = let(WARP_INDEX % knobs.key_warps)
        # The last rows see the most keys, so they start first.
        last = (operands.sequence * spec.group - 1) // knobs.rows
        first = let((last - BLOCK[0] // spec.kv_heads) * knobs.rows)
        self.kv_head = let(BLOCK[0] % spec.kv_heads)
        if knobs.appends:
            heads.prefetch_step(operands, BLOCK[2], self.kv_head)
        device.await_inputs()
        self.entry = operands.entry(BLOCK[2])
        self.block = RowBlock(operands, self.entry, self.kv_head, first, knobs.rows)
        tiles = tirx.ceildiv(tirx.ceildiv(self.block.keys.size, knobs.keys), self.partials.splits)
        self.keys = self.block.keys.piece(BLOCK[1], let(tiles * knobs.keys)).named(let)
        self.tiles = let(tirx.ceildiv(self.keys.size, knobs.keys))
        self.sides = operands.cached(self.cache, self.entry, self.kv_head)

    def run(self) -> None:
        knobs, layout = self.knobs, self.layout
        self._fill_ring()
        key_step = self.operands.key_step(self.kv_head)
        if knobs.appends:
            self._append_and_stage_queries(key_step)
        else:
            self._stage_queries(key_step)
        factor = let(self.operands.score_factor(key_step))
        rows = [self.warp_row + i * matrix.ROWS for i in range(knobs.strips)]
        strips = [Strip(self.block, row, factor, layout.width) for row in rows]
        with device.loop(self.tiles) as tile:
            memory.await_copies(knobs.stages - 2)
            device.sync_block()
            self._fetch(tile + (knobs.stages - 1))
            own = self.key_warp * knobs.warp_keys
            address = let(self._stage(tile) + own * layout.pitch)
            scores = self._dot_products(address)
            for strip, weights in zip(strips, scores, strict=True):
                strip.rescale(strip.weigh(weights, let(self.keys.start + tile * knobs.keys + own)))
            self._accumulate(strips, scores, address + layout.tile)
        device.sync_block()
        for row, strip in zip(rows, strips, strict=True):
            self._stage_sums(row, strip)
        device.sync_block()
        self._write_results()

    def _stage(self, tile: Index) -> Expr:
        return self.shared + self.layout.ring + tile % self.knobs.stages * (2 * self.layout.tile)

    def _fill_ring(self) -> None:
        for tile in range(self.knobs.stages - 1):
            self._fetch(tile)

    def _fetch(self, tile: Index) -> None:
        """Rows past the split repeat its last one: unused rows may hold NaN, and 0 x NaN is NaN."""
        spec, knobs, layout = self.spec, self.knobs, self.layout
        size = math.gcd(row_bytes(spec), VECTOR_BYTES)
        per_row, filled = layout.row_bytes // size, row_bytes(spec) // size
        with when(tile < self.tiles):
            first, stage = let(self.keys.start + tile * knobs.keys), let(self._stage(tile))
            for start in range(0, knobs.keys * per_row, knobs.threads):
                index = THREAD + start % per_row
                row, column = let(index // per_row + start // per_row), let(index % per_row)
                wanted = column < filled if filled < per_row else None
                offset = i64(tirx.min(first + row, self.keys.stop - 1)) * row_bytes(spec)
                offset += (column if wanted is None else tirx.min(column, filled - 1)) * size
                whole = start + knobs.threads <= knobs.keys * per_row
                with when(tirx.const(True) if whole else row < knobs.keys):
                    for i, side in enumerate(self.sides):
                        address = stage + layout.place(row, column * size) + i * layout.tile
                        memory.copy_async(address, side.as_bytes() + offset, size, wanted)
        memory.commit_copies()

    def _append_and_stage_queries(self, key_step: Expr) -> None:
        """Each block stores the new tokens among its own keys, and then reads them back."""
        spec, operands, lengths = self.spec, self.operands, self.entry.lengths
        lanes = heads.lanes_per_head(spec)
        first = let(tirx.max(self.keys.start, lengths.past))
        stop = let(tirx.Select(is_borrowed(spec, operands.sizes), first, self.keys.stop))
        self._stage_queries(key_step)
        with when(first < stop):
            warp_first = first + WARP_INDEX * (WARP // lanes)
            with device.strided(warp_first, stop, self.knobs.threads // lanes) as position:
                token = let(tirx.min(position + LANE // lanes, stop - 1) - lengths.past)
                append_head(operands, self.cache, Query(self.entry, token, self.kv_head))
            fetched_early = first < self.keys.start + (self.knobs.stages - 1) * self.knobs.keys
            with when(fetched_early):
                memory.await_copies(0)
                device.sync_block()
                self._fill_ring()

    def _stage_queries(self, key_step: Expr) -> None:
        spec, knobs, layout = self.spec, self.knobs, self.layout
        lanes, staged = heads.lanes_per_head(spec), []
        for start in range(0, knobs.rows, knobs.threads // lanes):
            row = let(THREAD // lanes + start)
            query = self.operands.packed_query(self.entry, self.kv_head, self.block.first + row)
            staged += [(row, piece) for piece in heads.scaled_query(self.operands, query, key_step)]
        for row, piece in staged:
            with when(tirx.all(row < knobs.rows, piece.is_own)):
                self._stage_channels(row, piece.channel, list(piece.values))
        if padding := (layout.width - spec.head_size) // _SPAN:
            with device.strided(THREAD, knobs.rows * padding, knobs.threads) as index:
                channel = index % padding * _SPAN + spec.head_size
                self._stage_channels(index // padding, channel, [f32(0.0)] * _SPAN)

    def _stage_channels(self, row: Expr, channel: Expr, values: list[Expr]) -> None:
        """Within each step of 16 units, the channels are sorted by their place in a unit."""
        parts, unit = self.layout.parts, channel // self.layout.parts
        column = unit // matrix.DEPTH * (parts * matrix.DEPTH) + unit % matrix.DEPTH
        address = let(self.shared + row * self.layout.query_pitch + 2 * column)
        for part in range(parts):
            words = memory.packed(values[part::parts], self.spec.dtype)
            memory.store_shared(address + 2 * matrix.DEPTH * part, words)

    def _operand(self, units: list[Expr], part: int) -> list[Expr]:
        """One channel of each unit, in the query's type."""
        spec = self.spec
        if not spec.quantized:
            return units
        result = []
        for word in units:
            pair, excess = quantization.decode_pair(spec, word, part)
            if excess:
                (pair,) = device.ptx_result("sub.f16x2", 1, "uint32", pair, u32(excess))
            if spec.dtype != "float16":
                (pair,) = memory.packed(memory.unpacked(let(pair), "float16"), spec.dtype)
            result.append(let(pair))
        return result

    def _dot_products(self, keys: Expr) -> list[Registers]:
        knobs, layout = self.knobs, self.layout
        scores = [Registers(knobs.warp_keys // 2, initial=f32(0.0)) for _ in range(knobs.strips)]
        row = self.warp_row + LANE % 16
        queries = let(self.shared + row * layout.query_pitch + LANE // 16 * VECTOR_BYTES)
        own = let(LANE // 16 * 8 + LANE % 8), let(LANE // 8 % 2 * VECTOR_BYTES)
        for step in range(layout.steps):
            left = {
                (i, part): matrix.load_tiles(
                    queries
                    + (i * matrix.ROWS * layout.query_pitch + (step * layout.parts + part) * 32)
                )
                for i, part in product(range(knobs.strips), range(layout.parts))
            }
            for first in range(0, knobs.warp_keys, 16):
                units = matrix.load_tiles(
                    keys + layout.place(*own, step * 32) + first * layout.pitch
                )
                for part in range(layout.parts):
                    right = self._operand(units, part)
                    for i, half in product(range(knobs.strips), range(2)):
                        at = first // 2 + 4 * half
                        operands = left[i, part], right[2 * half : 2 * half + 2]
                        matrix.multiply(scores[i][at : at + 4], *operands, self.spec.dtype)
        return scores

    def _accumulate(self, strips: list[Strip], weights: list[Registers], values: Expr) -> None:
        layout, dtype = self.layout, self.spec.dtype
        place = partial(layout.place, let(LANE % 16), let(LANE // 16 * VECTOR_BYTES))
        for first in range(0, self.knobs.warp_keys, 16):
            left = [memory.packed(own[first // 2 : first // 2 + 8], dtype) for own in weights]
            for step in range(layout.steps):
                units = matrix.load_tiles(
                    values + place(step * 32) + first * layout.pitch, transposed=True
                )
                for part in range(layout.parts):
                    right = self._operand(units, part)
                    for i, half in product(range(len(strips)), range(2)):
                        at = 4 * ((2 * step + half) * layout.parts + part)
                        sums = strips[i].sums[at : at + 4]
                        matrix.multiply(sums, left[i], right[2 * half : 2 * half + 2], dtype)

    def _sums_row(self, key_warp: Index, row: Expr) -> Expr:
        return let(self.shared + (key_warp * self.knobs.rows + row) * self.layout.sums_pitch)

    def _stage_sums(self, first: Expr, strip: Strip) -> None:
        parts = self.layout.parts
        for half, state in enumerate(strip.states()):
            address = self._sums_row(self.key_warp, first + matrix.ROW + 8 * half)
            for tile in range(2 * self.layout.steps):
                order = product(range(2), range(parts))
                sums = [strip.sums[4 * (tile * parts + part) + 2 * half + i] for i, part in order]
                memory.store_shared(address + (matrix.COLUMN + tile * 8) * (4 * parts), sums)
            with when(matrix.COLUMN == 0):
                memory.store_shared(address + 4 * self.layout.width, [state.peak, state.total])

    def _write_results(self) -> None:
        """Merges the key warps."""
        spec, knobs, operands = self.spec, self.knobs, self.operands
        count = 4 if knobs.key_warps > 1 else _SPAN
        per_row = spec.head_size // count
        rows = tirx.min(operands.sequence * spec.group - self.block.first, knobs.rows)
        with device.strided(THREAD, let(rows * per_row), knobs.threads) as index:
            row, channel = let(index // per_row), let(index % per_row * count)
            addresses = [self._sums_row(warp, row) for warp in range(knobs.key_warps)]
            states = [State(*memory.load_shared(a + 4 * self.layout.width, 2)) for a in addresses]
            sums = [memory.load_shared(address + 4 * channel, count) for address in addresses]
            state, factors = operands.softmax.merge_all(states)
            merged = [
                let(sum(own[i] * factor for own, factor in zip(sums, factors, strict=True)))
                for i in range(count)
            ]
            query = operands.packed_query(self.entry, self.kv_head, self.block.first + row)
            operands.write_split(self.partials, query, channel, merged, state)
