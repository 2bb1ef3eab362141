"""What sm_90a adds: barriers in memory, bulk tensor copies, and products by four warps at once.

Tiles in shared memory are panels of 64 columns of 16 bits, with the 128-byte swizzle.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tvm import ir, tirx
from tvm.ir import Expr
from tvm.script import tirx as script
from tvm.tirx.script import builder as T

from gqa_compiler.schedules.common.emit import Index, Memory, let
from gqa_compiler.schedules.cuda.device import ptx
from gqa_compiler.schedules.cuda.memory import PTX_TYPES, VECTOR_BYTES
from gqa_compiler.schedules.gpu.threads import Registers, builtin, i32, u32

WARPGROUP = 128  # threads
WARPGROUP_ROWS = 64
PANEL_COLUMNS, PANEL_ROW_BYTES = 64, 128
BARRIER_BYTES = 8
_SWIZZLED_ROWS = 8


@dataclass(frozen=True)
class Ring:
    """The barriers of buffers that one side fills and the other frees. Use n takes n % size."""

    address: Expr
    size: int

    def full(self, use: Index) -> Expr:
        return u32(self.address + use % self.size * BARRIER_BYTES)

    def _free(self, use: Index) -> Expr:
        return self.full(use) + u32(self.size * BARRIER_BYTES)

    def initialize(self, readers: int, writers: int = 1) -> None:
        for slot in range(self.size):
            ptx("mbarrier.init.shared.b64", self.full(slot), u32(writers))
            ptx("mbarrier.init.shared.b64", self._free(slot), u32(readers))

    def await_full(self, use: Expr) -> None:
        builtin("gqa_await_phase", self.full(use), use // self.size % 2)

    def await_free(self, use: Expr) -> None:
        builtin("gqa_await_phase", self._free(use), (use // self.size + 1) % 2)

    def fill(self, use: Index) -> None:
        ptx("mbarrier.arrive.shared.b64", self.full(use))

    def free(self, use: Index) -> None:
        ptx("mbarrier.arrive.shared.b64", self._free(use))

    def expect(self, use: Expr, size: int) -> Expr:
        """Fills the buffer once this many bytes have been copied. Returns the copies' barrier."""
        ptx("mbarrier.arrive.expect_tx.shared.b64", self.full(use), u32(size))
        return self.full(use)


def tensor_map_parameter(name: str) -> Expr:
    return T.arg(name, ir.Var(name, script.handle("tensormap").ty))


def copy_panel(address: Expr, tensor_map: Expr, at: Sequence[Index], barrier: Expr) -> None:
    """Coordinates go innermost first. Whatever lies outside the tensor arrives as zeros."""
    copy = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    ptx(copy, u32(address), tirx.address_of(tensor_map), *map(i32, at), barrier)


def prefetch_map(tensor_map: Expr) -> None:
    ptx("prefetch.tensormap", tirx.address_of(tensor_map))


def copy_bytes(address: Expr, source: Memory, size: int, barrier: Expr) -> None:
    """Both addresses and the size are multiples of 16."""
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    ptx(copy, u32(address), source.address, u32(size), barrier)


def swizzled(row: Expr, column: Index, rows: int) -> Expr:
    """The offset of 8 columns in a tile of this many rows."""
    vector = i32(column % PANEL_COLUMNS // 8) ^ (row % _SWIZZLED_ROWS)
    return (column // PANEL_COLUMNS * rows + row) * PANEL_ROW_BYTES + vector * VECTOR_BYTES


def publish_shared() -> None:
    """Lets the tensor cores and the copy engine see this thread's writes to shared memory."""
    ptx("fence.proxy.async.shared::cta")


@dataclass(frozen=True)
class Tile:
    """An operand of a product."""

    descriptor: Expr
    rows: int

    @staticmethod
    def at(address: Expr, rows: int) -> Tile:
        swizzle, row_groups = 1 << 62, _SWIZZLED_ROWS * PANEL_ROW_BYTES // 16 << 32
        fixed = tirx.const(swizzle | row_groups | rows * PANEL_ROW_BYTES // 16 << 16, "uint64")
        return Tile(let(fixed | (u32(address) >> u32(4)).astype("uint64")), rows)

    def part(self, row: int = 0, column: int = 0) -> Expr:
        panel, inside = divmod(column, PANEL_COLUMNS)
        offset = (panel * self.rows + row) * PANEL_ROW_BYTES + 2 * inside
        return self.descriptor + tirx.const(offset // 16, "uint64")


def _product(sums: Registers, dtype: str) -> str:
    kind = PTX_TYPES[dtype]
    return f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k16.f32.{kind}.{kind}"


def start_dot_products(
    sums: Registers, left: Tile | Registers, right: Tile, depth: int, dtype: str
) -> None:
    """sums = left @ right.T"""
    ptx("wgmma.fence.sync.aligned")
    for k in range(0, depth, 16):
        rest = right.part(column=k), tirx.const(k > 0), 1, 1, 0
        if isinstance(left, Tile):
            ptx(_product(sums, dtype), *sums, left.part(column=k), *rest, 0)
        else:
            ptx(_product(sums, dtype), *sums, *left[k // 4 : k // 4 + 4], *rest)
    ptx("wgmma.commit_group.sync.aligned")


def start_accumulating(sums: Registers, left: Registers, right: Tile, dtype: str) -> None:
    """sums += left @ right"""
    pin([*sums, *left])
    ptx("wgmma.fence.sync.aligned")
    for k in range(len(left) // 4):
        operands = *left[4 * k : 4 * k + 4], right.part(row=16 * k)
        ptx(_product(sums, dtype), *sums, *operands, tirx.const(True), 1, 1, 1)
    ptx("wgmma.commit_group.sync.aligned")


def start_products(products: Sequence[tuple[Registers, Sequence[Expr], Expr]], dtype: str) -> None:
    """For each, sums += left @ right.T over 16 steps. `left` is four words, or a Tile's part."""
    pin(word for _, left, _ in products if left[1:] for word in left)
    ptx("wgmma.fence.sync.aligned")
    for sums, left, right in products:
        transposed = [0] if left[1:] else [0, 0]
        ptx(_product(sums, dtype), *sums, *left, right, tirx.const(True), 1, 1, *transposed)
    ptx("wgmma.commit_group.sync.aligned")


def await_products(sums: Registers, pending: int = 0) -> None:
    ptx("wgmma.wait_group.sync.aligned", pending)
    pin(sums)


def pin(registers: Iterable[Expr]) -> None:
    """Keeps the compiler from moving work on these registers across this point."""
    for register in registers:
        builtin("gqa_pin", register)
