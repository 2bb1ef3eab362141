"""What the attention kernels share: a workgroup's queries, and their online softmax."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.attention.lengths import TokenHead
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.kv_cache import PagedHead
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.emit import Index, Variable, let, when
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, i32
from gqa_compiler.schedules.webgpu import device
from gqa_compiler.schedules.webgpu.attention.merge import split_parameters
from gqa_compiler.schedules.webgpu.attention.operands import WebGpuOperands
from gqa_compiler.schedules.webgpu.attention.rows import LANES, Piece, head_pieces, zero


def paired(across: int) -> tuple[Expr, Expr]:
    """The thread's place in a grid with `across` columns: its row, then its column.

    Of four neighbours, two share each row and two each column. NVIDIA's GPUs then read a vector
    of workgroup memory by either index in half the time.
    """
    pair = THREAD // 2
    row = pair // across * 2 + THREAD % 2
    return let(row), let(pair % across)


class Workgroup(QueryBlock[WebGpuOperands]):
    """A query block, and one split of its keys. Grid: (blocks, splits, batch)."""

    def __init__(self, spec: AttentionSpec, rows: int, tile: int, *, reports: bool = False) -> None:
        operands = WebGpuOperands(spec, reports=reports)
        self.cache = operands.cache_parameter()
        self.partials, self.splits = split_parameters(spec)
        entry, kv_head = operands.entry(BLOCK[2]), let(BLOCK[0] % spec.kv_heads)
        # The last rows see the most keys, so they start first.
        last = (operands.sequence * spec.group - 1) // rows
        first = let((last - BLOCK[0] // spec.kv_heads) * rows)

        def whole_tiles(keys: Interval) -> Interval:
            tiles = tirx.ceildiv(tirx.ceildiv(keys.size, tile), self.splits)
            return keys.part(BLOCK[1], let(tiles * tile))

        super().__init__(operands, entry, kv_head, first, rows, whole_tiles)
        self._cached = self.cache.head(entry, kv_head)

    def query(self, row: Index) -> TokenHead:
        """The last one stands in for those past the end."""
        return super().query(tirx.min(row, self.rows - 1))

    def cache_row(self, key: Expr) -> Expr:
        """Likewise, so that nothing unused is ever read."""
        return let(i32(self._cached.row(tirx.min(key, self.keys.stop - 1))))

    def has(self, key: Expr) -> Expr:
        return let(self._cached.has(tirx.min(key, self.keys.stop - 1)))

    def cache_place(self, key: Expr) -> tuple[Expr, Expr]:
        """Both of those, from one reading of the table."""
        if not isinstance(cached := self._cached, PagedHead):
            return self.cache_row(key), self.has(key)
        key = tirx.min(key, self.keys.stop - 1)
        row = cached.row_in(cached.table.block(key), key)
        return let(tirx.max(row, 0)), let(row >= 0)

    def if_held(self, fetched: Sequence[Expr], has_row: Expr) -> Sequence[Expr]:
        """A value is zero without a row, because what stands in for that may hold NaN."""
        if not self.spec.paged:
            return fetched
        return [let(tirx.Select(has_row, x, constant_like(x, 0))) for x in fetched]

    def value(self, fetched: Sequence[Expr], has_row: Expr) -> Piece:
        return self.operands.cache_rows.decoded(self.if_held(fetched, has_row))

    def unless_empty(self) -> AbstractContextManager[None]:
        return when(self.rows > 0) if self.spec.paged else nullcontext()

    def inside(self, piece: Expr) -> Expr:
        return let(tirx.min(piece, head_pieces(self.spec) - 1))

    def write(self, query: TokenHead, piece: Expr, state: State, *, is_split: bool) -> None:
        if is_split:
            self.partials.write(
                self.operands.padded_row(query) * self.splits + BLOCK[1], piece, state
            )
        else:
            self.operands.write_output(query, piece, state)


class WeightedSums:
    """Some vectors of channels for each of a thread's rows. A state has a row in each lane."""

    def __init__(self, operands: WebGpuOperands, rows: int, vectors: int) -> None:
        self._softmax, empty = operands.softmax, operands.softmax.empty(zero())
        self.row_max = [Variable(empty.row_max) for _ in range(0, rows, LANES)]
        self.row_sum = [Variable(empty.row_sum) for _ in self.row_max]
        self._sums = [[Variable(zero()) for _ in range(vectors)] for _ in range(rows)]

    def weigh(self, group: int, highest: Expr, logits: Sequence[Expr]) -> list[Expr]:
        """Takes in the logits of one group of four rows, and returns their weights."""
        old = State(self.row_max[group].get(), self.row_sum[group].get())
        state, factor = self._softmax.raised(old, highest)
        weights = [self._softmax.weight(logit, state.row_max) for logit in logits]
        self.row_max[group].set(state.row_max)
        self.row_sum[group].set(sum(weights, state.row_sum))
        for sums, earlier in zip(self._sums[group * LANES :], device.lanes(factor), strict=False):
            for x in sums:
                x.set(x.get() * earlier)
        return weights

    def add(self, weights: Sequence[Expr], values: Piece) -> None:
        """One key's weight for each group of rows, and its value."""
        scalars = (weight for group in weights for weight in device.lanes(group))
        for sums, weight in zip(self._sums, scalars, strict=False):
            for x, value in zip(sums, values, strict=True):
                x.set(device.fma(value, device.splat(weight, LANES), x.get()))

    def of_row(self, row: int, piece: int, vectors: int) -> State:
        (group, lane), sums = divmod(row, LANES), self._sums[row][piece * vectors :][:vectors]
        scalars = [device.lane(x[group].get(), lane) for x in (self.row_max, self.row_sum)]
        return State.of([*scalars, *(x.get() for x in sums)])
