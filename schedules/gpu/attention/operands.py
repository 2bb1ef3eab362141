"""The operands as a GPU's kernels read them: the host has checked no length and no position."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import rotary
from gqa_compiler.attention.lengths import BatchEntry, TokenHead, entry_faults
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.operands import Operands
from gqa_compiler.schedules.common.emit import Memory, let, when
from gqa_compiler.schedules.gpu.threads import f32, i32, report
from gqa_compiler.support.faults import Fault


class GpuOperands(Operands):
    """Lengths are int32. Of the kernels of one call, at least one reports what is wrong."""

    def __init__(
        self, spec: AttentionSpec, retyped: Mapping[str, str] = {}, *, reports: bool = False
    ) -> None:
        super().__init__(spec, retyped)
        self.sequence, self._reports = let(i32(self.sequence)), reports

    def _any_of(self, faults: Sequence[Fault], *, silent: bool = False) -> Expr:
        wrong = let(tirx.any(*(fault.condition for fault in faults)))
        if self._reports and not silent:
            with when(wrong):
                report(faults, self.spec.op_type)
        return wrong

    def entry(self, index: Expr, read: Callable[[Memory], Expr] | None = None) -> BatchEntry:
        """An entry with bad lengths has no tokens, so nothing of it is read or appended.

        Lengths that come through `read` may be stale: they are kept in bounds, but not reported.
        """
        spec, given = self.spec, super().entry(index, read)
        faults = entry_faults(spec, self.sizes, given)
        if spec.rotary_size and spec.positions == "implicit":
            last = rotary.row_fault(self.sizes, given, given.total - 1)
            faults.append(replace(last, condition=tirx.all(given.new > 0, last.condition)))
        wrong = self._any_of(faults, silent=read is not None)
        lengths = (let(tirx.Select(wrong, i32(0), i32(n))) for n in (given.new, given.total))
        return BatchEntry(index, *lengths)

    def table_row(self, new: TokenHead) -> Expr:
        """Row 0 stands in for a position outside the tables."""
        row = let(new.if_real(super().table_row(new)))
        if self.spec.positions == "implicit":
            return row
        wrong = self._any_of([rotary.row_fault(self.sizes, new.entry, row)])
        return let(tirx.Select(wrong, i32(0), i32(row)))

    def bias_column(self, key: Expr) -> Expr:
        """The key may be any number if it is masked afterwards."""
        return tirx.max(tirx.min(key, i32(self.sizes["total"]) - 1), 0)


def rotated(
    spec: AttentionSpec,
    tables: Sequence[Memory],
    load: Callable[[Memory, int], Sequence[Expr]],
    read: Callable[[Expr, int], Sequence[Expr]],
    first_channel: Expr,
    values: Sequence[Expr],
) -> list[Expr]:
    """Rotates a thread's channels, in runs whose partners and table columns are neighbours too.

    `read` gives some of the head's channels, from the given one on.
    """
    size, result = spec.rotary_size, []
    run = math.gcd(len(values), size if spec.interleaved else size // 2)
    for first in range(0, len(values), run):
        own, channel = values[first : first + run], first_channel + first
        rotates = tirx.const(True) if size == spec.head_size else let(channel < size)
        channel = let(tirx.Select(rotates, channel, i32(0)))
        if spec.interleaved and run > 1:
            others = [own[rotary.partner(spec, i)] for i in range(run)]
            signs = [f32(rotary.sign(spec, i)) for i in range(run)]
        else:
            others = list(read(let(rotary.partner(spec, channel)), run))
            signs = [let(f32(rotary.sign(spec, channel)))] * run
        columns = [rotary.table_column(spec, i) for i in range(run)]
        start = rotary.table_column(spec, channel)
        cos, sin = (load(table + start, columns[-1] + 1) for table in tables)
        for x, other, sign, column in zip(own, others, signs, columns, strict=True):
            turned = rotary.rotate(x, other, sign, cos[column], sin[column])
            result.append(let(tirx.Select(rotates, turned, x)))
    return result
