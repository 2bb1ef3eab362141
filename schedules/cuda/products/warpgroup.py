"""A product with many rows on sm_90a: bulk copies and wgmma.

The first warpgroups divide the tile's lines. The thread after them fills the stages.
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.linear import Product, QuantizedLinear
from gqa_compiler.schedules.common.emit import Index, branch, kernel_name, let, when
from gqa_compiler.schedules.cuda import device, hopper, matrix, memory
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX, ptx
from gqa_compiler.schedules.cuda.hopper import (
    PANEL_COLUMNS,
    PANEL_ROW_BYTES,
    WARPGROUP,
    WARPGROUP_ROWS,
    Ring,
)
from gqa_compiler.schedules.cuda.machine import WARP, Machine
from gqa_compiler.schedules.cuda.products.left_operand import LeftOperand
from gqa_compiler.schedules.cuda.products.operands import Operands, Stack, Tile
from gqa_compiler.schedules.cuda.products.splits import Split
from gqa_compiler.schedules.cuda.products.tiling import TileKnobs, Tiling
from gqa_compiler.schedules.gpu import threads
from gqa_compiler.schedules.gpu.threads import THREAD, Registers, f32, u32

_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232


@dataclass(frozen=True)
class WarpgroupKnobs(TileKnobs):
    consumers: int  # warpgroups; each takes a multiple of 64 lines

    @property
    def borrows_registers(self) -> bool:
        """Each warp starts with an equal share, which is too small for the largest tiles."""
        return self.consumers == 2 and self.rows * self.lines > 128 * 128


def fits_warpgroups(op: Product, machine: Machine) -> bool:
    """A copy of quantized blocks cannot end inside a stage."""
    if isinstance(op, QuantizedLinear) and op.form.blocks(op.depth) * op.form.block % PANEL_COLUMNS:
        return False
    return machine.warpgroups and op.dtype != "float32"


def shared_bytes(op: Product, machine: Machine, knobs: WarpgroupKnobs) -> int:
    """A block that is to have a multiprocessor to itself asks for over half of its memory."""
    least = machine.shared_bytes // 2 if knobs.blocks_per_multiprocessor == 1 else 0
    return max(Tiling(op, knobs).size + 2 * knobs.stages * hopper.BARRIER_BYTES, least)


def warpgroup(
    op: Product, machine: Machine, knobs: WarpgroupKnobs, stack: Stack | None
) -> PrimFunc:
    """Its last parameters are the tensor maps of x and of any dense weights."""
    tiling = Tiling(op, knobs)

    def body() -> None:
        operands, split = Operands.declare(op, stack), Split(tiling)
        count = 1 if isinstance(op, QuantizedLinear) else 1 + op.products
        maps = [hopper.tensor_map_parameter("map") for _ in range(count)]
        shared = memory.shared_memory()
        with operands.tile(knobs.rows, tiling.columns) as tile:
            _Kernel(knobs, tile, split, shared, maps).run()

    name = kernel_name("multiply_warpgroup", op, knobs, stack)
    size = shared_bytes(op, machine, knobs)
    thread_count = knobs.consumers * WARPGROUP + (WARPGROUP if knobs.borrows_registers else WARP)
    kernel = device.kernel(name, thread_count, body, shared_bytes=size, machine=machine)
    return device.resident(kernel, knobs.blocks_per_multiprocessor)


class _Kernel:
    def __init__(
        self, knobs: WarpgroupKnobs, tile: Tile, split: Split, shared: Expr, maps: list[Expr]
    ) -> None:
        self.knobs, self.tile, self.split, self.shared, self.maps = knobs, tile, split, shared, maps
        self.tiling, self.op = split.tiling, split.tiling.op
        self.ring = Ring(shared + self.tiling.size, knobs.stages)
        self.threads = knobs.consumers * WARPGROUP
        # Each lane reads quantized weights by itself, so each one frees them.
        self.freeing_lanes = WARP if isinstance(self.op, QuantizedLinear) else 1
        # The shuffle tells the compiler that a warp's threads agree.
        self.group = device.from_lane(let(THREAD // WARPGROUP), 0)

    def run(self) -> None:
        with when(THREAD == 0):
            self.ring.initialize(self.threads // WARP * self.freeing_lanes)
            hopper.publish_shared()
        threads.sync_block()
        branch(self.group < self.knobs.consumers, self._consume, self._produce)

    def _stage(self, turn: Expr) -> Expr:
        return let(self.shared + turn % self.knobs.stages * self.tiling.stage_bytes)

    def _produce(self) -> None:
        if self.knobs.borrows_registers:
            ptx("setmaxnreg.dec.sync.aligned.u32", _PRODUCER_REGISTERS)
        with when(self.threads == THREAD):
            # Weights never change, so their first copies need not wait for the kernel ahead.
            early = let(tirx.min(self.split.turns, self.knobs.stages))
            hopper.prefetch_map(self.maps[0])
            with threads.loop(early) as turn:
                self._copy_weights(turn)
            threads.await_inputs()
            with threads.loop(self.split.turns) as turn:
                with when(turn >= early):
                    self.ring.await_free(turn)
                    self._copy_weights(turn)
                self._copy_rows(turn, 0, self.knobs.rows, self.maps[0], self.tile.first_row, 0)

    def _copy_rows(
        self, turn: Expr, offset: int, height: int, source: Expr, row: Expr, expert: Index
    ) -> None:
        start, depth = self._stage(turn) + offset, self.knobs.depth
        for column in range(0, depth, PANEL_COLUMNS):
            at = (self.split.first + turn) * depth + column, row, expert
            hopper.copy_panel(start + 2 * column * height, source, at, self.ring.full(turn))

    def _copy_weights(self, turn: Expr) -> None:
        op, tiling, tile = self.op, self.tiling, self.tile
        barrier = self.ring.expect(turn, tiling.filled_bytes)
        for which, source in enumerate(self.maps[1:]):
            offset = tiling.input_bytes + which * tiling.columns * PANEL_ROW_BYTES
            self._copy_rows(turn, offset, self.knobs.lines, source, tile.first_column, tile.expert)
        if isinstance(op, QuantizedLinear):
            start, size = self._stage(turn) + tiling.input_bytes, tiling.panel_bytes
            for i, line in enumerate(range(0, self.knobs.lines, op.panel)):
                panel = tile.weights(*divmod(line, tiling.columns))
                source = panel + (self.split.first + turn) * size
                hopper.copy_bytes(start + i * size, source, size, barrier)

    def _consume(self) -> None:
        knobs, tiling = self.knobs, self.tiling
        if knobs.borrows_registers:
            ptx("setmaxnreg.inc.sync.aligned.u32", _CONSUMER_REGISTERS)
        lines = knobs.lines // knobs.consumers
        groups = [self.group * lines + i for i in range(0, lines, WARPGROUP_ROWS)]
        in_group = WARP_INDEX % (WARPGROUP // WARP) * matrix.ROWS
        sums = [Registers(knobs.rows // 2, initial=f32(0.0)) for _ in groups]
        # Without this, ptxas sets the zeros among the products, and serializes them.
        hopper.pin(value for own in sums for value in own)
        threads.await_inputs()
        # Quantized weights come in batches: one is dequantized while the last is multiplied.
        is_quantized = isinstance(self.op, QuantizedLinear)
        batch = knobs.depth // 2 if is_quantized else knobs.depth
        with threads.loop(self.split.turns) as turn:
            stage = self._stage(turn)
            x = hopper.Tile.at(stage, knobs.rows)
            self.ring.await_full(turn)
            quantized = [LeftOperand(tiling, stage, first + in_group) for first in groups]
            for start in range(0, knobs.depth, batch):
                operands = [
                    (
                        own,
                        left.at(step) if is_quantized else [self._dense(stage, first, step)],
                        step,
                    )
                    for step in range(start, start + batch, matrix.DEPTH)
                    for own, left, first in zip(sums, quantized, groups, strict=True)
                ]
                hopper.start_products(
                    [(own, left, x.part(column=step)) for own, left, step in operands],
                    self.op.dtype,
                )
                ptx("wgmma.wait_group.sync.aligned", 1)
                if start == 0:
                    with when(tirx.all(turn > 0, self.freeing_lanes > LANE)):
                        self.ring.free(turn - 1)
        for own in sums:
            hopper.await_products(own)
        self._sync_consumers()
        for own, first in zip(sums, groups, strict=True):
            tiling.sums.keep(self.shared, own, tiling.lines(first + in_group))
        self._sync_consumers()
        self.split.finish(self.shared, self.tile, self.threads)

    def _dense(self, stage: Expr, first_line: Expr, step: int) -> Expr:
        start = stage + self.tiling.input_bytes + first_line * PANEL_ROW_BYTES
        return hopper.Tile.at(start, self.knobs.lines).part(column=step)

    def _sync_consumers(self) -> None:
        ptx("bar.sync", u32(1), u32(self.threads))
