"""MetaSchedule over a generator's knobs.

Its workload is a stand-in of one block. A trace samples each knob and annotates the block with
it. Each proposal starts from the records alone, so a resumed or merged search lacks nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from random import Random
from typing import Any, Literal, TypeAlias

import numpy as np
import tvm
from tvm import IRModule, te
from tvm.ir.utils import derived_object
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from gqa_compiler.tuning_db.records import Knobs, Record
from gqa_compiler.tuning_db.space import Task, lists

Strategy: TypeAlias = Literal["xgboost", "random"]

_BLOCK, _GENERATOR = "knobs", "generator"
_WARM_UP = 6  # samples below which XGBoost predicts at random
_FAILED_COST = 10.0  # as a multiple of the default's time
_ATTEMPTS = 3

# MetaSchedule reports a space that is used up as a failure.
_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())


def propose(
    task: Task,
    known: Sequence[Record],
    excluded: Sequence[Knobs],
    count: int,
    strategy: Strategy,
    rng: Random,
) -> list[Knobs]:
    """Up to `count` feasible knobs that are new. None means that the space is used up."""
    stand_in = _StandIn(task)
    taken = [task.default, *excluded, *(record.knobs for record in known)]
    proposals: list[Knobs] = []
    for _ in range(_ATTEMPTS):
        context = _context(stand_in, [*taken, *proposals], strategy, rng)
        database, model = (
            _learn(context, stand_in, known) if strategy == "xgboost" else (None, None)
        )
        context.pre_tuning(count, count, database=database, cost_model=model)
        for candidate in context.generate_measure_candidates() or []:
            if (knobs := stand_in.knobs(candidate.sch)) not in [*taken, *proposals]:
                proposals.append(knobs)
        context.post_tuning()
        if len(proposals) >= count:
            break
    return proposals[:count]


class _StandIn:
    """Annotations hold each value's index among its choices."""

    def __init__(self, task: Task) -> None:
        self.task, self.generators = task, task.generators
        self._names = sorted({name for choices in self.generators for name in choices})
        function = te.create_prim_func([te.compute((1,), lambda _: 0.0, _BLOCK)])
        self.module = IRModule({"main": function})

    def schedule(self, generator: int, knobs: Knobs | None = None) -> Schedule:
        schedule = Schedule(self.module)
        block = schedule.get_sblock(_BLOCK)
        schedule.annotate(block, _GENERATOR, generator)
        for name, values in self.generators[generator].items():
            decision = None if knobs is None else values.index(knobs[name])
            odds = [1 / len(values)] * len(values)
            index = schedule.sample_categorical(list(range(len(values))), odds, decision)
            schedule.annotate(block, name, index)
        return schedule

    def design_spaces(self, _: Schedule) -> list[Schedule]:
        return [self.schedule(generator) for generator in range(len(self.generators))]

    def knobs(self, schedule: Schedule) -> Knobs:
        indices = self._indices(schedule)
        choices = self.generators[indices.pop(_GENERATOR)]
        return {name: choices[name][index] for name, index in indices.items()}

    def features(self, schedule: Schedule) -> list[int]:
        indices = self._indices(schedule)
        return [indices.get(name, -1) for name in [_GENERATOR, *self._names]]

    @staticmethod
    def _indices(schedule: Schedule) -> dict[str, int]:
        block = schedule.mod["main"].body.block.body.body.block
        return {str(name): int(index) for name, index in block.annotations.items()}


@derived_object
class _Feasible(ms.postproc.PyPostproc):
    """Rejects a candidate before it costs a build."""

    def __init__(self, stand_in: _StandIn, taken: list[Knobs]) -> None:
        self.stand_in, self.taken = stand_in, taken

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None: ...

    def apply(self, schedule: Schedule) -> bool:
        knobs = self.stand_in.knobs(schedule)
        return self.stand_in.task.space.feasible(knobs) and knobs not in self.taken

    def clone(self) -> Any:
        return _Feasible(self.stand_in, self.taken)


@derived_object
class _ChangeOneKnob(ms.mutator.PyMutator):
    """The stock mutators ignore a sample that only feeds an annotation."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None: ...

    def apply(self, trace: Trace, _seed: object) -> Trace | None:
        samples = [i for i in trace.insts if i.kind.name == "SampleCategorical"]
        if varied := [sample for sample in samples if len(sample.attrs[0]) > 1]:
            sample = self.rng.choice(varied)
            return trace.with_decision(sample, self.rng.randrange(len(sample.attrs[0])), True)
        return None

    def clone(self) -> Any:
        return _ChangeOneKnob(self.rng)


@derived_object
class _KnobFeatures(ms.feature_extractor.PyFeatureExtractor):
    """The stock features see only the stand-in's loops, which never change."""

    def __init__(self, stand_in: _StandIn) -> None:
        self.stand_in = stand_in

    def extract_from(self, context: ms.TuneContext, candidates: list[Any]) -> list[Any]:
        rows = [self.stand_in.features(candidate.sch) for candidate in candidates]
        return [tvm.runtime.tensor(np.array([row], "float32")) for row in rows]


def _context(stand_in: _StandIn, taken: list[Knobs], strategy: Strategy, rng: Random) -> Any:
    space = ms.space_generator.ScheduleFn(
        stand_in.design_spaces,
        sch_rules=[],
        postprocs=[_Feasible(stand_in, taken)],
        mutator_probs={_ChangeOneKnob(rng): 1.0},
    )
    search = (
        ms.search_strategy.EvolutionarySearch(
            population_size=64, init_min_unmeasured=1, genetic_num_iters=3, eps_greedy=0.15
        )
        if strategy == "xgboost"
        else ms.search_strategy.ReplayTrace()
    )
    # TuneContext.__init__ would also import every tensor intrinsic, which takes 15 seconds.
    log = ms.logging.get_logging_func(_LOG)
    seed, threads = rng.randrange(1, 1 << 31), 1
    context = ms._ffi_api.TuneContext(
        stand_in.module, Target("llvm"), space, search, "knobs", threads, seed, log
    )
    ms._ffi_api.TuneContextInitialize(context)
    return context


def _learn(context: Any, stand_in: _StandIn, known: Sequence[Record]) -> tuple[Any, Any]:
    """Costs are relative to the default, which is the first sample."""
    samples = [(stand_in.task.default, 1.0)]
    samples += [(r.knobs, 1 / r.gain if r.gain else _FAILED_COST) for r in known]
    database = ms.database.MemoryDatabase()
    workload = database.commit_workload(stand_in.module)
    candidates, results = [], []
    for knobs, cost in samples:
        for generator, choices in enumerate(stand_in.generators):
            if lists(choices, knobs):
                schedule = stand_in.schedule(generator, knobs)
                database.commit_tuning_record(
                    ms.database.TuningRecord(schedule.trace, workload, [cost], context.target, [])
                )
                candidates.append(ms.MeasureCandidate(schedule, []))
                results.append(ms.runner.RunnerResult([cost], None))
    model = ms.cost_model.XGBModel(
        extractor=_KnobFeatures(stand_in),
        num_warmup_samples=_WARM_UP,
        early_stopping_rounds=10,
        num_tuning_cores=1,
    )
    model.update(context, candidates, results)
    return database, model
