"""Deals a call's work to the blocks of a grid, and holds the results that need a merge.

A unit is some neighbouring packed queries of one kv head. Block b takes split b // units of the
keys of unit b % units, so a grid of any size is fully used.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.softmax import State
from gqa_compiler.schedules.common.emit import Index, Memory, branch, let, size_parameter, when
from gqa_compiler.schedules.cuda import memory
from gqa_compiler.schedules.cuda.attention.operands import Operands
from gqa_compiler.schedules.gpu.attention.operands import Query
from gqa_compiler.schedules.gpu.threads import BLOCK, i32


class Units:
    """Within an entry the last rows come first, because they see the most keys."""

    def __init__(self, operands: Operands, rows: Index) -> None:
        self._spec, self._rows = operands.spec, rows
        row_blocks = tirx.ceildiv(operands.sequence * self._spec.group, rows)
        self._per_entry = let(row_blocks * self._spec.kv_heads)
        self.count = let(self._per_entry * i32(operands.sizes["batch"]))

    def place(self, unit: Expr) -> tuple[Expr, Expr, Expr]:
        """Its entry, its kv head and its first row."""
        index, kv_heads = let(self._per_entry - 1 - unit % self._per_entry), self._spec.kv_heads
        return (
            let(unit // self._per_entry),
            let(index % kv_heads),
            let(index // kv_heads * self._rows),
        )

    def of(self, query: Query) -> Expr:
        group = self._spec.group
        row_block = (query.token * group + query.head % group) // self._rows
        index = row_block * self._spec.kv_heads + query.head // group
        return let((query.entry.index + 1) * self._per_entry - 1 - index)


class Splits:
    """Declares, for each query and split, a weighted sum and its state; then the grid's size."""

    def __init__(self, operands: Operands, rows: Index) -> None:
        self._operands, self.units = operands, Units(operands, rows)
        self._sums, self._states = (Memory.parameter(n, "float32") for n in ("sums", "states"))
        self._blocks = let(i32(size_parameter("blocks")))
        self._most = self.count(i32(0))

    def count(self, unit: Expr) -> Expr:
        return let(tirx.ceildiv(self._blocks - unit, self.units.count))

    def own(self) -> Split:
        """That of this block."""
        unit, index = let(BLOCK[0] % self.units.count), let(BLOCK[0] // self.units.count)
        return Split(*self.units.place(unit), index, self.count(unit))

    def results(self, query: Query, split: Index = 0) -> tuple[Memory, Memory]:
        """The sums and the state. Those of the later splits follow."""
        slot = let(self._operands.flat_index(query) * self._most + split)
        return self._sums + slot * self._operands.spec.head_size, self._states + slot * 2

    def write(
        self, split: Split, query: Query, channel: Expr, sums: Sequence[Expr], state: State
    ) -> None:
        """If no keys were split, the result is the output."""

        def write_partial() -> None:
            own_sums, own_state = self.results(query, split.index)
            memory.store(own_sums + channel, [query.if_real(x) for x in sums])
            with when(channel == 0):
                memory.store(own_state, [query.if_real(x) for x in (state.peak, state.total)])

        branch(
            self._most > 1,
            write_partial,
            lambda: self._operands.write_output(query, channel, sums, state),
        )


@dataclass(frozen=True)
class Split:
    entry: Expr
    kv_head: Expr
    first: Expr  # row
    index: Expr
    count: Expr

    def share(self, keys: Interval) -> Interval:
        return keys.piece(self.index, let(tirx.ceildiv(keys.size, self.count))).named(let)
