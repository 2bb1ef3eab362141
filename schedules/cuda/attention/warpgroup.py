"""FlashAttention over a prompt on sm_90a, with TMA, wgmma and warp specialization.

The kernel is persistent: one block stays on each multiprocessor and works through query blocks.
Its first warpgroup is the producer. The consumers take 64 rows each, and ping-pong on the tensor
cores.

Tiles are counted back from an item's last key. So the unused rows of a cache, which may hold NaN,
are never read, and the part of a tile before row 0 arrives as zeros. Paged tiles must line up with
the blocks instead, so their unused values are cleared.
"""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import KvCache
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.emit import branch, kernel_name, let, when
from gqa_compiler.schedules.cuda import device, hopper, matrix, memory
from gqa_compiler.schedules.cuda.attention import heads
from gqa_compiler.schedules.cuda.attention.holes import Holes
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands
from gqa_compiler.schedules.cuda.attention.strip import Strip
from gqa_compiler.schedules.cuda.attention.warpgroup_layout import (
    SharedStorage,
    WarpgroupKnobs,
    shared_bytes,
)
from gqa_compiler.schedules.cuda.attention.warpgroup_producer import Producer
from gqa_compiler.schedules.cuda.device import LANE, ptx
from gqa_compiler.schedules.cuda.hopper import PANEL_ROW_BYTES, WARPGROUP, WARPGROUP_ROWS, Tile
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import THREAD, Registers, f32, i32, u32

_BATCH = 8  # pieces of heads whose loads a thread has in flight at once


def warpgroup(spec: AttentionSpec, machine: Machine, knobs: WarpgroupKnobs) -> PrimFunc:
    def body() -> None:
        shared = SharedStorage(CudaOperands(spec), knobs)
        producer = Producer(shared)
        consumer = _Consumer(shared, producer.cache)
        producer.prefetch_maps()
        shared.initialize()
        device.await_inputs_only()
        branch(consumer.index < 0, producer.run, consumer.run)

    kernel = device.kernel(
        kernel_name("attend_warpgroup", spec, machine, knobs),
        (1 + knobs.consumers) * WARPGROUP,
        body,
        shared_bytes=shared_bytes(spec, knobs),
        machine=machine,
    )
    return device.resident(kernel, 1)


class _Consumer:
    def __init__(self, shared: SharedStorage, cache: KvCache) -> None:
        self.shared, self.operands, self.cache = shared, shared.operands, cache
        self.spec, self.knobs = shared.spec, shared.knobs
        # The shuffle tells the compiler that a warp's threads agree.
        self.index = device.from_lane(let(THREAD // WARPGROUP - 1), 0)

    def _sync_warpgroup(self) -> None:
        ptx("bar.sync", u32(self.index + 1 + self.knobs.consumers), u32(WARPGROUP))

    def _pass_turn(self) -> None:
        ptx("bar.arrive", u32((self.index + 1) % self.knobs.consumers + 1), u32(2 * WARPGROUP))

    def run(self) -> None:
        knobs, lanes = self.knobs, heads.lanes_per_head(self.spec)
        ptx("setmaxnreg.inc.sync.aligned.u32", knobs.registers[1])
        first_row = let((THREAD - WARPGROUP) // WARP * matrix.ROWS)
        offsets = range(0, matrix.ROWS, WARP // lanes)
        done = Registers(1, "int32", i32(0))
        with when(self.index == knobs.consumers - 1):
            self._pass_turn()
        with self.shared.items() as (turn, block):
            buffer = self.shared.buffer(turn)
            rows = [first_row + LANE // lanes + offset for offset in offsets]
            batch = _BATCH // len(heads.pieces(self.spec))

            def stage() -> None:
                for start in range(0, len(rows), batch):
                    self.shared.stage_queries(
                        block, buffer, [let(row) for row in rows[start : start + batch]]
                    )
                hopper.publish_shared()
                self._sync_warpgroup()

            if knobs.query_buffers > 1:
                with when(turn == 0):
                    stage()
                self.shared.query_ring.await_full(turn)
            else:
                stage()
            strip = Strip(
                block, first_row, self.operands.score_factor(f32(1.0)), self.spec.head_size
            )
            tiles = device.from_lane(self.shared.tile_count(block), 0)
            self._attend(block, buffer, strip, done[0], tiles)
            done[0] = done[0] + tiles
            self._stage_output(buffer, first_row, strip)
            self._write_output(block, buffer, rows)
            if knobs.query_buffers > 1:
                self.shared.query_ring.free(turn)

    def _attend(
        self, block: QueryBlock[CudaOperands], buffer: Expr, strip: Strip, done: Expr, tiles: Expr
    ) -> None:
        """The softmax of one tile runs while the tensor cores apply the tile before it."""
        spec, keys = self.spec, self.knobs.keys
        queries: Tile | Registers = Tile.at(self.shared.queries(buffer, self.index), WARPGROUP_ROWS)
        if self.knobs.queries_in_registers:
            row = (THREAD - WARPGROUP) // WARP * matrix.ROWS + LANE % 16
            queries = Registers(spec.head_size // 4, "uint32")
            for k in range(spec.head_size // 16):
                for i, word in enumerate(
                    matrix.load_tiles(self.shared.staged(buffer, row, 16 * k + LANE // 16 * 8))
                ):
                    queries[4 * k + i] = word
            hopper.pin(queries)
        scores, weights = Registers(keys // 2), Registers(keys // 4, "uint32")

        def start_scores(use: Expr) -> None:
            tile = Tile.at(self.shared.tile_address(0, use), keys)
            hopper.start_dot_products(scores, queries, tile, spec.head_size, spec.dtype)

        def start_sums(use: Expr) -> None:
            self.shared.rings[1].await_full(use)
            tile = Tile.at(self.shared.tile_address(1, use), keys)
            hopper.start_accumulating(strip.sums, weights, tile, spec.dtype)

        def finish(side: int, use: Expr, pending: int = 0) -> None:
            hopper.await_products([scores, strip.sums][side], pending)
            with when(THREAD % WARPGROUP == 0):
                self.shared.rings[side].free(use)

        def keep_weights() -> None:
            for i, word in enumerate(memory.packed(scores, spec.dtype)):
                weights[i] = word

        cached, first = self.cache.head(block.entry, block.kv_head), self.shared.first_key(block, 0)
        self.shared.rings[0].await_full(done)
        start_scores(done)
        holes = Holes.among(cached, block.keys)
        finish(0, done)
        strip.weigh(scores, first, holes)
        keep_weights()
        if spec.paged:
            with when(~self.operands.is_first_prompt(block.entry)):
                self._clear_values(done, Interval(let(block.entry.total - first), i32(keys)))
        with threads.loop(tiles - 1) as tile:
            use = let(done + tile + 1)
            self.shared.rings[0].await_full(use)
            ptx("bar.sync", u32(self.index + 1), u32(2 * WARPGROUP))
            start_scores(use)
            start_sums(use - 1)
            self._pass_turn()
            finish(0, use, pending=1)
            first = self.shared.first_key(block, tile + 1)
            factors = strip.weigh(scores, first, holes, lazily=True)
            hopper.pin(scores)
            # ptxas would move the next wait above the softmax, and lose the overlap. It moves none
            # past this one, which returns at once but needs the softmax's result for its address.
            false = strip.opaque_false(after_weights=self.knobs.overlaps_weights)
            self.shared.unused_ring.await_free(let(i32(false)))
            finish(1, use - 1)
            keep_weights()
            strip.rescale_if_changed(factors)
        if spec.window:
            with when(block.keys.start > 0):
                hidden = let(block.keys.start - self.shared.first_key(block, tiles - 1))
                self._clear_values(done + tiles - 1, Interval(i32(0), hidden))
        start_sums(done + tiles - 1)
        finish(1, done + tiles - 1)

    def _clear_values(self, use: Expr, rows: Interval) -> None:
        """Rows of a tile that lie before the window or after the end, and so may hold NaN."""
        knobs, vectors = self.knobs, PANEL_ROW_BYTES // memory.VECTOR_BYTES
        thread_count = knobs.consumers * WARPGROUP
        with when(rows.size > 0):
            self.shared.rings[1].await_full(use)
            first = rows.start * vectors + (THREAD - WARPGROUP)
            with threads.strided(first, rows.stop * vectors, thread_count) as index:
                address = self.shared.tile_address(1, use) + index * memory.VECTOR_BYTES
                for panel in range(0, self.shared.tile_bytes, knobs.keys * PANEL_ROW_BYTES):
                    memory.store_shared(address + panel, [u32(0)] * 4)
            hopper.publish_shared()
            ptx("bar.sync", u32(2 * knobs.consumers + 1), u32(thread_count))

    def _stage_output(self, buffer: Expr, first_row: Expr, strip: Strip) -> None:
        pairs = zip(strip.queries, strip.states(), strict=True)
        strip.rescale([self.operands.final_factor(query.head, state) for query, state in pairs])
        words = memory.packed(strip.sums, self.spec.dtype)
        self._sync_warpgroup()  # the output overwrites the queries
        for k in range(self.spec.head_size // 16):
            address = self.shared.staged(buffer, first_row + LANE % 16, 16 * k + LANE // 16 * 8)
            ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16", u32(address), *words[4 * k : 4 * k + 4])
        device.sync_warp()

    def _write_output(
        self, block: QueryBlock[CudaOperands], buffer: Expr, rows: list[Expr]
    ) -> None:
        operands, pieces = self.operands, heads.pieces(self.spec)
        addresses = ([self.shared.staged(buffer, row, p.channel) for p in pieces] for row in rows)
        staged = [[memory.load_shared(x, 4, "uint32") for x in own] for own in addresses]
        for row, contents in zip(rows, staged, strict=True):
            query = block.query(row)
            output = operands.output(query).rebased()
            for piece, words in zip(pieces, contents, strict=True):
                with when(tirx.all(piece.is_own, query.token < operands.token_stop(block.entry))):
                    memory.store_words(output + piece.channel, [query.if_real(x) for x in words])
        device.sync_warp()
