"""Split-KV: the states of the splits of a query's keys, and their merge into the output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.running_state import RunningState
from gqa_compiler.schedules.common.emit import Index, Memory, kernel_name, let, size_parameter, when
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Shared, f32, i32, loop, sync_block
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.operands import WebGpuOperands, kernel
from gqa_compiler.schedules.webgpu.attention.rows import (
    LANES,
    VECTOR,
    head_pieces,
    head_vectors,
    piece_vectors,
    zero,
)

THREADS = 128
_MOST_LANES = 8  # pieces that one workgroup takes, when threads share the splits
_AT_ONCE = 4  # splits whose loads a thread has under way


def slot_vectors(spec: AttentionSpec) -> int:
    return head_vectors(spec) + 1


@dataclass(frozen=True)
class Slots:
    """Each holds a weighted sum, with the first vector of every piece first, then the rest."""

    pieces: int
    vectors: int  # of a piece
    memory: Shared | Memory

    def _read(self, at: Expr) -> Expr:
        memory = self.memory
        return let(memory[at] if isinstance(memory, Shared) else memory.read(at * LANES, LANES))

    def _write(self, at: Expr, vector: Expr) -> None:
        self.memory[at if isinstance(self.memory, Shared) else at * LANES] = vector

    def _places(self, slot: Index, piece: Expr) -> tuple[Expr, list[Expr]]:
        first = let(i32(slot) * (self.pieces * self.vectors + 1))
        own = let(first + piece)
        sums = [own + i * self.pieces for i in range(self.vectors)]
        return first + self.pieces * self.vectors, sums

    def read(self, slot: Index, piece: Expr) -> State:
        last, sums = self._places(slot, piece)
        row_max, row_sum, *_ = device.lanes(self._read(last))
        return State(row_max, row_sum, [self._read(at) for at in sums])

    def write(self, slot: Index, piece: Expr, state: State) -> None:
        last, sums = self._places(slot, piece)
        for at, value in zip(sums, state.sums, strict=True):
            self._write(at, value)
        with when(piece == 0):
            self._write(last, device.joined([state.row_max, state.row_sum] * 2))


def split_parameters(spec: AttentionSpec) -> tuple[Slots, Expr]:
    """Declares a slot for each query and each split of its keys, and the number of splits."""
    slots = Slots(head_pieces(spec), piece_vectors(spec), Memory.parameter("partials", "float32"))
    return slots, let(i32(size_parameter("splits")))


@dataclass(frozen=True)
class MergeShape:
    """Many splits of few queries are shared between threads, in several ways."""

    spec: AttentionSpec
    shares_splits: bool

    @property
    def lanes(self) -> int:
        return _MOST_LANES if self.shares_splits else THREADS

    @property
    def pieces(self) -> int:
        """Of a query. With several ways, a workgroup stays within one query."""
        pieces = head_pieces(self.spec)
        return pieces + -pieces % self.lanes * self.shares_splits

    def blocks(self, tokens: Expr) -> Expr:
        return tirx.ceildiv(tokens * (self.spec.heads * self.pieces), self.lanes)


@cache
def merge(shape: MergeShape) -> PrimFunc:
    """Also reports bad lengths and positions. Grid: (shape.blocks, batch)."""
    spec, lanes, ways = shape.spec, shape.lanes, THREADS // shape.lanes

    def body() -> None:
        operands, (partials, splits) = WebGpuOperands(spec, reports=True), split_parameters(spec)
        lane, way = let(THREAD % lanes), let(THREAD // lanes)
        item = let(BLOCK[0] * lanes + lane)
        row = let(tirx.min(item // shape.pieces, operands.sequence * spec.heads - 1))
        piece = let(tirx.min(item % shape.pieces, head_pieces(spec) - 1))
        entry = operands.entry(BLOCK[1])
        token = operands.piece_token(entry, let(row // spec.heads))
        query = TokenHead(entry, token, let(row % spec.heads))
        softmax, vectors = operands.softmax, piece_vectors(spec)
        first, zeros = let(operands.padded_row(query) * splits), [zero()] * vectors
        running = RunningState(softmax, softmax.empty(f32(0.0), zeros))
        with loop(tirx.ceildiv(splits, ways * _AT_ONCE)) as step:
            wanted = (let(step * (ways * _AT_ONCE) + way + i * ways) for i in range(_AT_ONCE))
            running.merge_splits(lambda split: partials.read(first + split, piece), wanted, splits)
        state = running.get()
        if ways > 1:
            slots = Slots(lanes, vectors, Shared.of(ways * (lanes * vectors + 1), VECTOR))
            slots.write(way, lane, state)
            sync_block()
        is_own = tirx.all(item == row * shape.pieces + piece, token < operands.token_stop(entry))
        with when(tirx.all(way == 0, is_own)):
            if ways > 1:
                state = softmax.merge([slots.read(i, lane) for i in range(ways)])
            if spec.positions != "implicit":
                operands.table_row(query)
            operands.write_output(query, piece, state)

    return kernel(kernel_name("merge", shape), THREADS, body)
