"""The work of one task or thread block: some queries, and the keys that they see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import mask
from gqa_compiler.attention.lengths import BatchEntry, TokenHead
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.paging import PackedEntry
from gqa_compiler.schedules.common.attention.operands import Operands
from gqa_compiler.schedules.common.emit import Index, let

_Operands = TypeVar("_Operands", bound=Operands)


class QueryBlock(Generic[_Operands]):
    """Rows are packed: a group's heads are neighbours, token after token, and share each key.

    With split-KV, `share` picks the block's own part of the keys.
    """

    def __init__(
        self,
        operands: _Operands,
        entry: BatchEntry,
        kv_head: Expr,
        first: Expr,
        rows: int,
        share: Callable[[Interval], Interval] = lambda keys: keys,
    ) -> None:
        spec = self.spec = operands.spec
        if isinstance(entry, PackedEntry):
            first = let(first + entry.taken.start * spec.group)
        self.operands, self.entry, self.kv_head, self.first = operands, entry, kv_head, first
        stop = operands.token_stop(entry)
        self.rows = let(tirx.min(stop * spec.group - first, rows))  # in the tensor
        real = stop if spec.paged else entry.new
        ends = [first // spec.group, tirx.min((first + rows - 1) // spec.group + 1, real)]
        queries = Interval(*(let(entry.past + token) for token in ends))
        seen = mask.visible_to_any(spec, queries, entry.total)
        ends = [tirx.Select(queries.size <= 0, n * 0, n) for n in (seen.start, seen.stop)]
        self.keys = share(Interval(*ends).named(let)).named(let)
        self.unmasked = self.clipped(mask.visible_to_all(spec, queries, entry.total)).named(let)

    def clipped(self, keys: Interval) -> Interval:
        return Interval(keys.start, tirx.min(keys.stop, self.keys.stop))

    def query(self, row: Index) -> TokenHead:
        row, group = let(self.first + row), self.spec.group
        return TokenHead(self.entry, let(row // group), let(self.kv_head * group + row % group))
