"""Partial results, each over some of a query's keys, and their merge into the output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    kernel_name,
    let,
    size_parameter,
    when,
)
from gqa_compiler.schedules.gpu.attention.operands import Query
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Shared, f32, i32, loop, sync_block
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.operands import Operands, kernel
from gqa_compiler.schedules.webgpu.attention.rows import (
    LANES,
    VECTOR,
    Piece,
    head_pieces,
    head_vectors,
    piece_vectors,
    times,
)

THREADS = 128
_MOST_LANES = 8  # pieces that one workgroup takes, when threads share the splits
_AT_ONCE = 4  # splits whose loads a thread has under way

Partial = tuple[State, Piece]


def slot_vectors(spec: AttentionSpec) -> int:
    return head_vectors(spec) + 1


@dataclass(frozen=True)
class Slots:
    """Each holds a weighted sum, with the first vector of every piece first, then its state."""

    pieces: int
    vectors: int  # of a piece
    read_vector: Callable[[Index], Expr]
    write_vector: Callable[[Index, Expr], None]

    @staticmethod
    def shared(pieces: int, vectors: int, memory: Shared) -> Slots:
        return Slots(pieces, vectors, memory.__getitem__, memory.__setitem__)

    def _places(self, slot: Index, piece: Expr) -> tuple[Expr, list[Expr]]:
        first = let(i32(slot) * (self.pieces * self.vectors + 1))
        own = let(first + piece)
        sums = [own + i * self.pieces for i in range(self.vectors)]
        return first + self.pieces * self.vectors, sums

    def read(self, slot: Index, piece: Expr) -> Partial:
        state, sums = self._places(slot, piece)
        peak, total, *_ = device.lanes(let(self.read_vector(state)))
        return State(peak, total), [let(self.read_vector(at)) for at in sums]

    def write(self, slot: Index, piece: Expr, partial: Partial) -> None:
        (state, sums), (state_at, sums_at) = partial, self._places(slot, piece)
        for at, value in zip(sums_at, sums, strict=True):
            self.write_vector(at, value)
        with when(piece == 0):
            self.write_vector(state_at, device.joined([state.peak, state.total] * 2))


@dataclass(frozen=True)
class Partials:
    """A slot for each query and each split of its keys."""

    slots: Slots
    splits: Expr

    @staticmethod
    def parameter(spec: AttentionSpec) -> Partials:
        memory = Memory.parameter("partials", "float32")
        slots = Slots(
            head_pieces(spec),
            piece_vectors(spec),
            lambda at: memory.read(at * LANES, LANES),
            lambda at, value: memory.__setitem__(at * LANES, value),
        )
        return Partials(slots, let(i32(size_parameter("splits"))))

    def write(self, operands: Operands, query: Query, piece: Expr, partial: Partial) -> None:
        """The result of split BLOCK[1]."""
        self.slots.write(operands.flat_index(query) * self.splits + BLOCK[1], piece, partial)


def merged(softmax: Softmax, partials: Sequence[Partial]) -> Partial:
    state, factors = softmax.merge_all([state for state, _ in partials])
    columns = zip(*(sums for _, sums in partials), strict=True)
    return state, [let(reduce(tirx.Add, map(times, column, factors))) for column in columns]


@dataclass(frozen=True)
class MergeShape:
    """Many splits of few queries are shared between threads, in `ways`."""

    spec: AttentionSpec
    shares_splits: bool

    @property
    def lanes(self) -> int:
        return _MOST_LANES if self.shares_splits else THREADS

    @property
    def ways(self) -> int:
        return THREADS // self.lanes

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
    spec, lanes, ways = shape.spec, shape.lanes, shape.ways

    def body() -> None:
        operands, partials = Operands(spec, reports=True), Partials.parameter(spec)
        lane, way = let(THREAD % lanes), let(THREAD // lanes)
        item = let(BLOCK[0] * lanes + lane)
        row = let(tirx.min(item // shape.pieces, operands.sequence * spec.heads - 1))
        piece = let(tirx.min(item % shape.pieces, head_pieces(spec) - 1))
        query = Query(operands.entry(BLOCK[1]), let(row // spec.heads), let(row % spec.heads))
        partial = _own_splits(operands, partials, query, piece, way, ways)
        if ways > 1:
            vectors = piece_vectors(spec)
            memory = Shared.of(ways * (lanes * vectors + 1), VECTOR)
            slots = Slots.shared(lanes, vectors, memory)
            slots.write(way, lane, partial)
            sync_block()
        with when(tirx.all(way == 0, item == row * shape.pieces + piece)):
            if ways > 1:
                partial = merged(operands.softmax, [slots.read(i, lane) for i in range(ways)])
            if spec.positions != "implicit":
                operands.table_row(query)
            operands.write_output(query, piece, *partial)

    return kernel(kernel_name("merge", shape), THREADS, body)


def _own_splits(
    operands: Operands, partials: Partials, query: Query, piece: Expr, way: Expr, ways: int
) -> Partial:
    softmax, splits = operands.softmax, partials.splits
    first, empty = let(operands.flat_index(query) * splits), softmax.empty(f32(0.0))
    peak, total = Variable(empty.peak), Variable(empty.total)
    sums = [Variable(device.splat(f32(0.0), LANES)) for _ in range(partials.slots.vectors)]

    def kept() -> Partial:
        return State(peak.get(), total.get()), [x.get() for x in sums]

    def read(start: Expr) -> Iterator[Partial]:
        for split in (let(start + i * ways) for i in range(_AT_ONCE)):
            state, values = partials.slots.read(first + tirx.min(split, splits - 1), piece)
            yield State(let(softmax.masked(state.peak, split < splits)), state.total), values

    with loop(tirx.ceildiv(splits, ways * _AT_ONCE)) as step:
        state, values = merged(softmax, [kept(), *read(step * (ways * _AT_ONCE) + way)])
        for variable, value in zip(
            [peak, total, *sums], [state.peak, state.total, *values], strict=True
        ):
            variable.set(value)
    return kept()
