"""Attention over a prompt on sm_90a.

One block stays on each multiprocessor and works through items: some packed queries of one kv
head. In its first warpgroup, one thread feeds tiles of keys and values through bulk copies. The
other warpgroups take 64 rows each, and take turns on the tensor cores.

Tiles are counted back from an item's last key. So the unused rows of a cache, which may hold NaN,
are never read, and the part of a tile before row 0 arrives as zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc
from tvm.tirx.script import builder as T

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cuda import device, hopper, matrix, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.operands import Cache, Operands
from gqa_compiler.schedules.cuda.attention.strip import RowBlock, Strip
from gqa_compiler.schedules.cuda.attention.tiled import fits_tensor_cores
from gqa_compiler.schedules.cuda.device import BLOCK, LANE, THREAD, Registers, f32, i32, ptx, u32
from gqa_compiler.schedules.cuda.hopper import (
    PANEL_COLUMNS,
    PANEL_ROW_BYTES,
    WARPGROUP,
    WARPGROUP_ROWS,
    Ring,
    Tile,
)
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.emit import Index, branch, kernel_name, let, size_parameter, when

_BATCH = 8  # heads whose loads a thread has in flight at once
_BARRIERS_BYTES = 256


@dataclass(frozen=True)
class WarpgroupKnobs:
    consumers: int  # warpgroups
    keys: int  # in a tile
    stages: int
    queries_in_registers: bool

    @property
    def rows(self) -> int:
        return self.consumers * WARPGROUP_ROWS

    @property
    def registers(self) -> tuple[int, int]:
        """For each thread of the first warpgroup, and of the others."""
        return (32, 160) if self.consumers == 3 else (24, 240)


def fits_warpgroups(spec: AttentionSpec, machine: Machine) -> bool:
    regular = fits_tensor_cores(spec) and spec.head_size % 16 == 0 and spec.head_size >= 64
    return machine.warpgroups and regular and not spec.quantized


def _row_bytes(spec: AttentionSpec) -> int:
    return -(-spec.head_size // PANEL_COLUMNS) * PANEL_ROW_BYTES


def shared_bytes(spec: AttentionSpec, knobs: WarpgroupKnobs) -> int:
    """The queries, the ring of keys, the ring of values, and the barriers."""
    rows = knobs.rows + 2 * knobs.stages * knobs.keys
    return rows * _row_bytes(spec) + _BARRIERS_BYTES


def warpgroup(spec: AttentionSpec, machine: Machine, knobs: WarpgroupKnobs) -> PrimFunc:
    """It must follow the `append` kernel directly, because it reads its queries early."""
    return device.kernel(
        kernel_name("attend_warpgroup", spec, machine, knobs),
        (1 + knobs.consumers) * WARPGROUP,
        lambda: _Kernel(spec, knobs).run(),
        shared_bytes=shared_bytes(spec, knobs),
        machine=machine,
        whole_multiprocessor=True,
    )


class _Kernel:
    def __init__(self, spec: AttentionSpec, knobs: WarpgroupKnobs) -> None:
        self.spec, self.knobs = spec, knobs
        self.operands, self.cache = Operands(spec), Cache.parameter(spec)
        self.maps = [hopper.tensor_map_parameter(name) for name in ("key_map", "value_map")]
        self.blocks = let(i32(size_parameter("blocks")))
        self.shared = memory.shared_memory()
        self.tile_bytes = knobs.keys * _row_bytes(spec)
        barriers = self.shared + (shared_bytes(spec, knobs) - _BARRIERS_BYTES)
        ring_bytes = 2 * knobs.stages * hopper.BARRIER_BYTES
        self.rings = [Ring(barriers + side * ring_bytes, knobs.stages) for side in range(2)]
        self.unused_ring = Ring(barriers + 2 * ring_bytes, 1)
        # The shuffle tells the compiler that a warp's threads agree.
        self.consumer = device.from_lane(let(THREAD // WARPGROUP - 1), 0)

    def run(self) -> None:
        with when(THREAD == 0):
            for ring in [*self.rings, self.unused_ring]:
                ring.initialize(self.knobs.consumers)
            hopper.publish_shared()
        device.sync_block()
        branch(self.consumer < 0, self._produce, self._consume)

    @contextmanager
    def _items(self) -> Iterator[RowBlock]:
        """An entry's longest items go first, dealt back and forth to even out the load."""
        spec, operands, rows = self.spec, self.operands, self.knobs.rows
        per_entry = let(tirx.ceildiv(operands.sequence * spec.group, rows) * spec.kv_heads)
        turn, item = Registers(1, "int32", i32(0)), Registers(1, "int32", BLOCK[0])
        with T.While(item[0] < per_entry * i32(operands.sizes["batch"])):
            index = let(per_entry - 1 - item[0] % per_entry)
            entry, kv_head = operands.entry(let(item[0] // per_entry)), let(index % spec.kv_heads)
            yield RowBlock(operands, entry, kv_head, let(index // spec.kv_heads * rows), rows)
            turn[0] = turn[0] + 1
            place = tirx.Select(turn[0] % 2 == 0, BLOCK[0], self.blocks - 1 - BLOCK[0])
            item[0] = turn[0] * self.blocks + place

    def _tile_count(self, block: RowBlock) -> Expr:
        return let(tirx.max(tirx.ceildiv(block.keys.size, self.knobs.keys), 1))

    def _first_key(self, block: RowBlock, tile: Index) -> Expr:
        return let(block.keys.stop - (tile + 1) * self.knobs.keys)

    def _tile_address(self, side: int, use: Expr) -> Expr:
        knobs = self.knobs
        rings = self.shared + knobs.rows * _row_bytes(self.spec)
        return let(rings + (side * knobs.stages + use % knobs.stages) * self.tile_bytes)

    def _queries(self, consumer: Expr) -> Expr:
        return self.shared + consumer * (WARPGROUP_ROWS * _row_bytes(self.spec))

    def _staged(self, row: Expr, channel: Index) -> Expr:
        """Where 8 channels of a query lie, and later those of its output."""
        offset = hopper.swizzled(row % WARPGROUP_ROWS, channel, WARPGROUP_ROWS)
        return self._queries(row // WARPGROUP_ROWS) + offset

    def _stage_queries(self, block: RowBlock, rows: list[Expr]) -> None:
        operands, staged = self.operands, []
        for row in rows:
            query = operands.packed_query(block.entry, block.kv_head, block.first + row)
            staged += [(row, piece) for piece in heads.scaled_query(operands, query, f32(1.0))]
        for row, piece in staged:
            with when(piece.is_own):
                words = memory.packed(piece.values, self.spec.dtype)
                memory.store_shared(self._staged(row, piece.channel), words)

    def _produce(self) -> None:
        ptx("setmaxnreg.dec.sync.aligned.u32", self.knobs.registers[0])
        with when(THREAD == 0):
            device.await_inputs()
            self._feed_tiles()

    def _feed_tiles(self) -> None:
        done = Registers(1, "int32", i32(0))
        with self._items() as block:
            tiles, oldest = self._tile_count(block), self.operands.oldest(self.cache, block.entry)
            head = let(block.entry.index * self.spec.kv_heads + block.kv_head)

            def feed(side: int, tile: Index) -> None:
                use, row = let(done[0] + tile), self._first_key(block, tile) - oldest
                self.rings[side].await_free(use)
                barrier = self.rings[side].expect(use, self.tile_bytes)
                address = self._tile_address(side, use)
                for column in range(0, self.spec.head_size, PANEL_COLUMNS):
                    panel = address + 2 * column * self.knobs.keys
                    hopper.copy_panel(panel, self.maps[side], (column, row, head), barrier)

            feed(0, 0)
            with device.loop(tiles) as tile:
                with when(tile + 1 < tiles):
                    feed(0, tile + 1)
                feed(1, tile)
            done[0] = done[0] + tiles

    def _sync_warpgroup(self) -> None:
        ptx("bar.sync", u32(self.consumer + 1 + self.knobs.consumers), u32(WARPGROUP))

    def _pass_turn(self) -> None:
        ptx("bar.arrive", u32((self.consumer + 1) % self.knobs.consumers + 1), u32(2 * WARPGROUP))

    def _consume(self) -> None:
        knobs, lanes = self.knobs, heads.lanes_per_head(self.spec)
        ptx("setmaxnreg.inc.sync.aligned.u32", knobs.registers[1])
        first_row = let((THREAD - WARPGROUP) // WARP * matrix.ROWS)
        offsets = range(0, matrix.ROWS, WARP // lanes)
        done = Registers(1, "int32", i32(0))
        with when(self.consumer == knobs.consumers - 1):
            self._pass_turn()
        with self._items() as block:
            rows = [first_row + LANE // lanes + offset for offset in offsets]
            for start in range(0, len(rows), _BATCH):
                self._stage_queries(block, [let(row) for row in rows[start : start + _BATCH]])
            hopper.publish_shared()
            self._sync_warpgroup()
            strip = Strip(
                block, first_row, self.operands.score_factor(f32(1.0)), self.spec.head_size
            )
            tiles = device.from_lane(self._tile_count(block), 0)
            self._attend(block, strip, done[0], tiles)
            done[0] = done[0] + tiles
            self._stage_output(first_row, strip)
            self._write_output(block, rows)

    def _attend(self, block: RowBlock, strip: Strip, done: Expr, tiles: Expr) -> None:
        """The softmax of one tile runs while the tensor cores apply the tile before it."""
        spec, keys = self.spec, self.knobs.keys
        queries: Tile | Registers = Tile.at(self._queries(self.consumer), WARPGROUP_ROWS)
        if self.knobs.queries_in_registers:
            row = (THREAD - WARPGROUP) // WARP * matrix.ROWS + LANE % 16
            queries = Registers(spec.head_size // 4, "uint32")
            for k in range(spec.head_size // 16):
                for i, word in enumerate(
                    matrix.load_tiles(self._staged(row, 16 * k + LANE // 16 * 8))
                ):
                    queries[4 * k + i] = word
            hopper.pin(queries)
        scores, weights = Registers(keys // 2), Registers(keys // 4, "uint32")

        def start_scores(use: Expr) -> None:
            tile = Tile.at(self._tile_address(0, use), keys)
            hopper.start_dot_products(scores, queries, tile, spec.head_size, spec.dtype)

        def start_sums(use: Expr) -> None:
            self.rings[1].await_full(use)
            tile = Tile.at(self._tile_address(1, use), keys)
            hopper.start_accumulating(strip.sums, weights, tile, spec.dtype)

        def finish(side: int, use: Expr, pending: int = 0) -> None:
            hopper.await_products([scores, strip.sums][side], pending)
            with when(THREAD % WARPGROUP == 0):
                self.rings[side].free(use)

        def keep_weights() -> None:
            for i, word in enumerate(memory.packed(scores, spec.dtype)):
                weights[i] = word

        self.rings[0].await_full(done)
        start_scores(done)
        finish(0, done)
        strip.weigh(scores, self._first_key(block, 0))
        keep_weights()
        with device.loop(tiles - 1) as tile:
            use = let(done + tile + 1)
            self.rings[0].await_full(use)
            ptx("bar.sync", u32(self.consumer + 1), u32(2 * WARPGROUP))
            start_scores(use)
            start_sums(use - 1)
            self._pass_turn()
            finish(0, use, pending=1)
            factors = strip.weigh(scores, self._first_key(block, tile + 1))
            hopper.pin(scores)
            # Passes at once. Without its branch, ptxas moves the next wait above the softmax.
            self.unused_ring.await_free(i32(0))
            finish(1, use - 1)
            keep_weights()
            strip.rescale(factors)
        if spec.window:
            self._clear_values_before_window(block, done + tiles - 1, tiles - 1)
        start_sums(done + tiles - 1)
        finish(1, done + tiles - 1)

    def _clear_values_before_window(self, block: RowBlock, use: Expr, tile: Expr) -> None:
        """They may hold NaN too."""
        knobs, vectors = self.knobs, PANEL_ROW_BYTES // memory.VECTOR_BYTES
        rows, threads = (
            let(block.keys.start - self._first_key(block, tile)),
            knobs.consumers * WARPGROUP,
        )
        with when(tirx.all(block.keys.start > 0, rows > 0)):
            self.rings[1].await_full(use)
            with device.strided(THREAD - WARPGROUP, rows * vectors, threads) as index:
                address = self._tile_address(1, use) + index * memory.VECTOR_BYTES
                for panel in range(0, self.tile_bytes, knobs.keys * PANEL_ROW_BYTES):
                    memory.store_shared(address + panel, [u32(0)] * 4)
            hopper.publish_shared()
            ptx("bar.sync", u32(2 * knobs.consumers + 1), u32(threads))

    def _stage_output(self, first_row: Expr, strip: Strip) -> None:
        pairs = zip(strip.queries, strip.states(), strict=True)
        strip.rescale([self.operands.final_factor(*pair) for pair in pairs])
        words = memory.packed(strip.sums, self.spec.dtype)
        self._sync_warpgroup()  # the output overwrites the queries
        for k in range(self.spec.head_size // 16):
            address = self._staged(first_row + LANE % 16, 16 * k + LANE // 16 * 8)
            ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16", u32(address), *words[4 * k : 4 * k + 4])
        device.sync_warp()

    def _write_output(self, block: RowBlock, rows: list[Expr]) -> None:
        operands, (piece,) = self.operands, heads.pieces(self.spec)
        staged = [memory.load_shared(self._staged(row, piece.channel), 4, "uint32") for row in rows]
        for row, words in zip(rows, staged, strict=True):
            query = operands.packed_query(block.entry, block.kv_head, block.first + row)
            with when(tirx.all(piece.is_own, query.token < operands.sequence)):
                real = [tirx.Select(query.is_real, word, u32(0)) for word in words]
                memory.store_words(operands.output_row(query) + piece.channel, real)
        device.sync_warp()
