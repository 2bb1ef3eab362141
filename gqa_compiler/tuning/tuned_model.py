"""The model that is tuned: what it calls, and its artifact for any set of records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gqa_compiler.artifact.manifest import STEP
from gqa_compiler.compiler import pipeline
from gqa_compiler.compiler.phase import PhaseRunner
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.extents import shape_of
from gqa_compiler.ir.module import MAIN, info_of
from gqa_compiler.ir.ops.operator import Operator, op_of, operands_of
from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.targets.registry import make_backend, search_space
from gqa_compiler.tuning.record_status import status
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.lookup import RecordLookup
from gqa_compiler.tuning_db.records import Record


class Build(NamedTuple):
    operators: dict[str, Operator]  # by kernel
    knobs: set[tuple[object, ...]]  # equal for two builds that run the same kernels


class TunedModel:
    def __init__(self, model: ModelLike, target: str, arch: str | None, *, shipped: bool) -> None:
        backend = self.backend = make_backend(target, arch, RecordLookup(shipped=False))
        self._shipped, self._module = shipped, PhaseRunner()(pipeline.frontend(backend), model)
        self.is_language_model = info_of(self._module).interfaces[MAIN].is_language_model
        special = PhaseRunner()(pipeline.specialization(backend), self._module)
        flow = Dataflow(special, STEP if STEP in info_of(special).interfaces else MAIN)
        ops = {call: op for call in flow.values.values() if (op := op_of(call))}
        # How often one run makes each.
        self.calls = Counter(
            backend.tuned_as(x) for op in ops.values() for x in op.workloads.elements()
        )
        tables = (operands_of(call).get("cos_cache") for call in ops)
        rows = [shape_of(table)[0] for table in tables if table is not None]
        self.context = min((n for n in rows if isinstance(n, int)), default=None)  # of the graph
        spaces = (search_space(target, backend.arch, workload) for workload in self.calls)
        self.arch = next((space.arch for space in spaces), backend.arch)

    def compile(self, records: Iterable[Record], folder: Path, threads: int | None) -> Build:
        """As `compile --db` would with these records."""
        winners = [x for x in records if x.kind == "winner" and x.key.target == self.backend.name]
        with TemporaryDirectory() as location:
            # The lookup would warn of the others, by their place in this copy.
            Database(location).add(x for x in winners if status(x) == "current")
            lookup = RecordLookup([location], shipped=self._shipped, threads=threads)
        backend = make_backend(self.backend.name, self.arch, lookup)
        PhaseRunner()(pipeline.code_generation(backend, folder), self._module)
        operators = backend.operators()
        workloads = {workload for op in operators.values() for workload in op.workloads}
        # A record that confirms the default only splits its bucket, by lengths and batch sizes.
        knobs: set[tuple[object, ...]] = {
            (workload, info.bucket.tokens, *sorted(info.knobs.items()))
            for workload in workloads
            for info in backend.buckets(workload)
        }
        return Build(operators, knobs)
