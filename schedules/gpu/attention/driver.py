"""The host's part of the operator on any GPU. It never sees the lengths, only shapes."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.attention.driver import Driver
from gqa_compiler.schedules.common.attention.operands import Operands
from gqa_compiler.schedules.common.emit import Index, Memory, let, when
from gqa_compiler.schedules.common.services import require
from gqa_compiler.schedules.gpu.attention import spoiled
from gqa_compiler.schedules.gpu.attention.carry_over import COPY_THREADS, COPY_WORDS, copy_words
from gqa_compiler.schedules.gpu.launch import Argument, Launcher
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.faults import Fault

MAX_BATCH = 65535  # a grid's last axis
MAX_ROWS = 1 << 29  # of the queries or of a cache: kernels count them in 32 bits


class GpuDriver(Driver):
    def __init__(self, spec: AttentionSpec, launcher: Launcher) -> None:
        if spec.paged:
            raise GqaError("PagedAttention has no kernel for a GPU yet.")
        super().__init__(Operands(spec))
        self._launcher = launcher

    def launch(self, kernel: PrimFunc, grid: Sequence[Index], *others: Argument) -> None:
        """Its first arguments are the call's own."""
        self._launcher(kernel, grid, *self.arguments, *others)

    def begin(self) -> None:
        spec, total, past = self.spec, self.sizes["total"], self.past
        faults = [Fault(total < 1, "total_sequence_length is {}", (total,))]
        if spec.rotary_size:
            faults.append(Fault(self.sizes["table_rows"] < 1, "the rotary tables are empty"))
        for what, size, limit in [
            ("batch size", self.batch, MAX_BATCH),
            ("number of new tokens times heads", self.batch * self.sequence * spec.heads, MAX_ROWS),
            ("length of the cache", tirx.max(past.rows, total), MAX_ROWS),
        ]:
            message = f"the {what} is {{}}, above the limit of {limit}"
            faults.append(Fault(size > limit, message, (size,)))
        require(faults, spec.op_type)
        if spec.window_cache:
            in_place = self.present.shared_with(past)
            with when(tirx.all(total > past.rows, tirx.any(*in_place))):  # it may drop rows
                side = past.values.unless(in_place[0], past.keys)
                self._launcher.deferred(spoiled.mark(spec), [self.batch], side, past.rows)

    def copy_pool(self, target: Memory, source: Memory, count: Expr) -> None:
        words = let(count * target.itemsize // 4)
        blocks = tirx.ceildiv(words, COPY_THREADS * COPY_WORDS)
        self._launcher(copy_words(), [blocks], target, source, words)

    def may_evict_needed_keys(self) -> Expr:
        return self.sequence > 1

    def most_keys(self) -> Expr:
        """That the queries of one entry can see between them."""
        total, window = self.sizes["total"], self.spec.window
        return tirx.min(total, self.sequence + (window - 1)) if window else total
