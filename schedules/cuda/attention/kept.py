"""Packed entries and query blocks in registers, so that only a rare branch computes them again."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tvm.ir import Expr

from gqa_compiler.attention.lengths import BatchEntry
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.paging import PackedEntry
from gqa_compiler.schedules.common.attention.query_block import QueryBlock
from gqa_compiler.schedules.common.emit import Variable, let
from gqa_compiler.schedules.cuda.attention.operands import CudaOperands

ENTRY_VALUES = 7


class Kept:
    def __init__(self, values: Sequence[Expr]) -> None:
        self._variables = [Variable(x) for x in values]

    def set(self, values: Sequence[Expr]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.set(value)

    def get(self) -> list[Expr]:
        return [let(x.get()) for x in self._variables]


def entry_values(entry: BatchEntry) -> list[Expr]:
    assert isinstance(entry, PackedEntry)
    taken = entry.taken
    return [entry.index, entry.new, entry.total, entry.start, taken.start, taken.stop, entry.piece]


def entry_of(values: Sequence[Expr]) -> PackedEntry:
    index, new, total, start, first, stop, piece = values
    return PackedEntry(index, new, total, start, Interval(first, stop), piece)


def block_values(block: QueryBlock[CudaOperands]) -> list[Expr]:
    ends = [end for keys in (block.keys, block.unmasked) for end in (keys.start, keys.stop)]
    return [block.first, block.rows, *ends, *entry_values(block.entry)]


def block_like(other: QueryBlock[CudaOperands], values: Sequence[Expr]) -> QueryBlock[CudaOperands]:
    block = copy.copy(other)
    block.first, block.rows = values[:2]
    block.keys, block.unmasked = Interval(*values[2:4]), Interval(*values[4:6])
    block.entry = entry_of(values[6:])
    return block
