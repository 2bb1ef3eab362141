"""The host's part of the operator on any GPU: check the shapes, and arrange the caches."""

from __future__ import annotations

from abc import ABC, abstractmethod

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import rotary
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import choose, i64, let, when
from gqa_compiler.schedules.common.services import heap, require
from gqa_compiler.schedules.gpu.attention import spoiled
from gqa_compiler.schedules.gpu.attention.operands import SUBJECT, Cache, Parameters
from gqa_compiler.schedules.gpu.launch import Launcher
from gqa_compiler.support.faults import Fault

MAX_BATCH = 65535  # a grid's last axis
MAX_ROWS = 1 << 29  # of the queries or of a cache: kernels count them in 32 bits


class Call(ABC):
    """The host never sees the lengths, so its launches depend on shapes alone."""

    def __init__(self, spec: AttentionSpec, launcher: Launcher) -> None:
        self.spec, self.launch, self.parameters = spec, launcher, Parameters(spec)
        self.sizes, self.arguments = self.parameters.sizes, self.parameters.arguments
        self.batch, self.sequence = self.sizes["batch"], self.sizes["sequence"]

    @abstractmethod
    def carry(self, target: Cache, source: Cache, *, appended: bool = False) -> None:
        """Copies the rows that the target keeps. In a separate buffer, the others become zero."""

    @abstractmethod
    def attend(self, cache: Cache) -> None:
        """Appends to the cache, and writes the outputs."""

    def run(self) -> None:
        spec, sizes, tensors = self.spec, self.sizes, self.parameters.tensors
        past_rows = sizes.get("past_rows", i64(0))
        rows = let(length_rules.present_rows(spec, past_rows, sizes["total"]))
        require(self._faults(rows), SUBJECT)
        present = Cache(tensors["present_key"], tensors["present_value"], rows, i64(0))
        working = self._working_cache(present)
        # Without a past, nothing is read from the source: this clears the present.
        keys, values = ("past_key", "past_value") if spec.has_past else ("query", "query")
        past = Cache(tensors[keys], tensors[values], past_rows, i64(1))
        if spec.window_cache:
            self._mark_on_failure(present, past)
        self.carry(working, past)
        self.attend(working)
        if spec.window_cache:
            with when(working.before_append > 0):
                self.carry(present, working, appended=True)

    def _mark_on_failure(self, present: Cache, past: Cache) -> None:
        keys, values = (
            present.keys.number == past.keys.number,
            present.values.number == past.values.number,
        )
        may_drop_rows = self.sizes["total"] > past.rows
        with when(tirx.all(may_drop_rows, tirx.any(keys, values))):
            side = past.values.unless(keys, past.keys)
            self.launch.deferred(spoiled.mark(self.spec), [self.batch], side, past.rows)

    def most_keys(self) -> Expr:
        """That the queries of one entry can see between them."""
        total, window = self.sizes["total"], self.spec.window
        return tirx.min(total, self.sequence + (window - 1)) if window else total

    def _faults(self, rows: Expr) -> list[Fault]:
        spec, sizes = self.spec, self.sizes
        faults = length_rules.call_faults(spec, sizes) + rotary.shape_faults(spec, sizes)
        if spec.rotary_size:
            faults.append(Fault(sizes["table_rows"] < 1, "the rotary tables are empty"))
        for what, size, limit in [
            ("batch size", self.batch, MAX_BATCH),
            ("number of new tokens times heads", self.batch * self.sequence * spec.heads, MAX_ROWS),
            ("length of the cache", tirx.max(rows, sizes["total"]), MAX_ROWS),
        ]:
            faults.append(
                Fault(size > limit, f"the {what} is {{}}, above the limit of {limit}", (size,))
            )
        return [
            *faults,
            Fault(sizes["total"] < 1, "total_sequence_length is {}", (sizes["total"],)),
        ]

    def _working_cache(self, present: Cache) -> Cache:
        """The present, unless a chunk could push keys that it needs out of a window cache."""
        spec, staged = self.spec, self.sequence > 1
        if not spec.window_cache:
            return present
        rows = choose(staged, present.rows + self.sequence, present.rows)
        count = choose(staged, self.batch * spec.kv_heads * rows * spec.cache_width, 0)
        keys, values = (
            side.unless(staged, heap(count, spec.cache_dtype))
            for side in (present.keys, present.values)
        )
        return Cache(keys, values, rows, choose(staged, 1, 0))
