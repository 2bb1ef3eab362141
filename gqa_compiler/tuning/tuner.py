"""`gqac tune`: proposes knobs, builds them, and has them judged or packs them into a bundle."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Literal

from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.model_files.obtain import Choice, ModelLike, obtain
from gqa_compiler.support.errors import GqaError, file_errors
from gqa_compiler.support.progress import Progress
from gqa_compiler.support.system import usable_cores
from gqa_compiler.targets.registry import search_space
from gqa_compiler.tuning.baseline import Baseline
from gqa_compiler.tuning.conclusion import conclude, untuned
from gqa_compiler.tuning.defaults import DEFAULT_TRIALS, NEW_TOKENS, PROMPT_TOKENS, TIMEOUT_SECONDS
from gqa_compiler.tuning.measure import bundle
from gqa_compiler.tuning.measure.jobs import LocalRunner, Runner
from gqa_compiler.tuning.measure.judge import Judge
from gqa_compiler.tuning.measure.report import TuneReport
from gqa_compiler.tuning.measure.worker import CallFailedError
from gqa_compiler.tuning.search import agenda
from gqa_compiler.tuning.search.bucket_search import BATCH, BucketSearch, Strategy
from gqa_compiler.tuning.search.candidates import Candidates
from gqa_compiler.tuning.tuned_model import TunedModel
from gqa_compiler.tuning.usage import Usage, estimated
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.lookup import RecordLookup, shipped_database
from gqa_compiler.tuning_db.stores import Location

_LEAST_SEARCHED = 1 / 3  # of the seconds, however long a large model takes to compile
_TRIALS_PER_FINAL = 3  # a final takes about as long as this many trials


@dataclass(frozen=True)
class SearchOptions:
    target: str = "cpu"
    arch: str | None = None
    trials: int | None = None  # of this run, over all buckets
    buckets: Sequence[str] = ()
    only: Literal["attention", "matmul"] | None = None
    strategy: Strategy = "xgboost"
    seed: int | None = None
    shipped_records: bool = True  # their knobs are tried first
    variant: str | None = None  # these two as for `compile`
    precision: str | None = None
    batch: int = 1  # these three are the workload to tune for
    prompt_tokens: int = PROMPT_TOKENS
    new_tokens: int = NEW_TOKENS


def tune(
    model: ModelLike,
    db: Location,
    options: SearchOptions | None = None,
    *,
    seconds: float | None = None,
    threads: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    rpc: str | None = None,
    rpc_key: str | None = None,
    progress: Progress | None = None,
) -> TuneReport:
    """Continues the searches in `db` until the trials or the seconds are spent."""
    started, say = time.monotonic(), progress or (lambda _: None)
    options, database = options or SearchOptions(), Database(db)
    if seconds is not None and not seconds > 0:
        raise GqaError(f"The time budget is {seconds} s. It must be positive.")
    budget = (math.inf if seconds else DEFAULT_TRIALS) if options.trials is None else options.trials
    with (
        closing(_runner(rpc, rpc_key or options.target, timeout, say)) as runner,
        TemporaryDirectory(prefix="gqac-") as scratch,
        closing(Candidates(Path(scratch))) as candidates,
    ):
        run = _Run(model, database, options, threads if rpc else threads or usable_cores(), say)
        database.create()
        baseline, notes = run.baseline(Path(scratch), is_remote=rpc is not None)
        searches = run.searches(baseline)
        notes += run.shortened(baseline)
        judge = Judge(runner, database, candidates.artifact, threads, say)
        searching = time.monotonic()

        def in_time() -> bool:
            if seconds is None or judge.trials < BATCH:
                return True
            now, finals = time.monotonic(), sum(not x.history.is_judged for x in searches)
            reserve = finals * _TRIALS_PER_FINAL * (now - searching) / judge.trials
            reserve += baseline.comparing_seconds if baseline else 0
            return now < max(started + seconds - reserve, searching + seconds * _LEAST_SEARCHED)

        for planned in run.rounds(searches, budget, candidates.builders):
            if not in_time():
                break
            agenda.build(candidates, planned)
            for search, batch in planned:
                judge.try_out(search.history, batch, in_time)
        steps = conclude(searches, judge, baseline, say)
    histories = [search.history for search in searches]
    report = TuneReport.of(database.name, judge.trials, time.monotonic() - started, histories)
    return replace(report, steps=steps, untuned=untuned(searches, baseline), notes=notes)


def export_bundle(
    model: ModelLike,
    db: Location,
    output: str | os.PathLike[str],
    options: SearchOptions | None = None,
    *,
    progress: Progress | None = None,
) -> int:
    """Builds the next candidates of the searches in `db` for `gqac measure`. Returns how many."""
    options, say = options or SearchOptions(), progress or (lambda _: None)
    with (
        file_errors(f"write {output}"),
        bundle.staged(Path(output)) as folder,
        closing(Candidates(folder)) as candidates,
    ):
        run = _Run(model, Database(db), options, None, say)
        searches = run.searches(None)
        budget = DEFAULT_TRIALS if options.trials is None else options.trials
        for planned in run.rounds(searches, budget, candidates.builders):
            for search, batch in planned:
                say(f"Building {len(batch)} candidates of {search.history.contest}")
            agenda.build(candidates, planned)
        entries = [_bundled(search, candidates, say) for search in searches if search.proposed]
        bundle.write(folder, entries)
    return sum(len(entry.candidates) for entry in entries)


def _bundled(search: BucketSearch, candidates: Candidates, say: Progress) -> bundle.Search:
    key, built = search.task.key, []
    default = candidates.artifact(key, search.task.default).name
    # The winner so far takes part, so that it meets the new candidates on the same device.
    winners = [r.knobs for r in [search.history.winner] if r and r.knobs != search.task.default]
    for knobs in [*winners, *search.proposed]:
        with suppress(CallFailedError):
            built.append(bundle.Candidate(knobs, candidates.artifact(key, knobs).name))
    if failed := len(winners) + len(search.proposed) - len(built):
        say(f"Left out {failed} candidates of {search.history.contest} whose build failed")
    return bundle.Search(search.history.contest, search.history.length, default, built)


class _Run:
    """A model's tasks, and what the database holds already."""

    def __init__(
        self,
        model: ModelLike,
        database: Database,
        options: SearchOptions,
        threads: int | None,
        say: Progress,
    ) -> None:
        """`threads` is None if they are another machine's, and not known."""
        self._options, self._threads, self._say = options, threads, say
        self._usage = Usage(options.batch, options.prompt_tokens, options.new_tokens)
        say("Reading the model")
        source = obtain(model, Choice(options.variant, options.precision, options.target), say)
        self._model = TunedModel(
            source, options.target, options.arch, shipped=options.shipped_records
        )
        self._tasks = [
            task
            for workload in self._model.calls
            if options.only in (None, "matmul" if isinstance(workload, MatMul) else "attention")
            for task in search_space(options.target, self._model.arch, workload).tasks()
        ]
        if not self._tasks:
            kinds = options.only or "attention or matmul"
            raise GqaError(f"The model has no {kinds} that can be tuned for {options.target}.")
        reachable = list(agenda.within(self._tasks, self._model.context))
        agenda.named(reachable, options.buckets)  # a slip is refused before the profile
        contents = database.read(missing_ok=True)
        self._lookup = RecordLookup(shipped=options.shipped_records, threads=threads)
        self._lookup.put_first("database", contents)
        self._records = contents.records

    def baseline(self, scratch: Path, *, is_remote: bool) -> tuple[Baseline | None, list[str]]:
        """Or a note on why there is none."""
        cause = "it runs on another machine" if is_remote else "it is no language model"
        if not is_remote and self._model.is_language_model:
            self._say("Profiling the model")
            try:
                return Baseline(self._model, self._records, self._usage, scratch, self._threads), []
            except GqaError as error:
                cause = f"it did not run: {str(error).rstrip('.')}"
        return None, [f"The whole model was not timed, because {cause}."]

    def searches(self, baseline: Baseline | None) -> list[BucketSearch]:
        context = self._context(baseline)
        steps = self._usage.steps(self._options.target, context)
        demands = baseline.demands if baseline else estimated(self._model.calls, steps)
        tasks = list(agenda.within(self._tasks, context))
        return [
            BucketSearch.of(
                task, seconds, self._records, self._lookup.find(task).knobs, self._threads
            )
            for task, seconds in agenda.weighed(tasks, demands, self._options.buckets)
        ]

    def shortened(self, baseline: Baseline | None) -> list[str]:
        """A note, if the workload does not fit the model."""
        usage, context = self._usage, self._context(baseline)
        prompt, new = usage.lengths(context)
        note = f"To fit a context of {context}, the prompt had {prompt} tokens and the reply {new}."
        return [note] * ((prompt, new) != (usage.prompt_tokens, usage.new_tokens))

    def _context(self, baseline: Baseline | None) -> int | None:
        return baseline.context if baseline else self._model.context

    def rounds(
        self, searches: Sequence[BucketSearch], budget: float, builders: int
    ) -> Iterator[agenda.Round]:
        options = self._options
        shipped = shipped_database().read().records if options.shipped_records else []
        known, rng = [*self._records, *shipped], Random(options.seed)
        # A small budget still reaches every bucket that the user named.
        return agenda.rounds(
            searches,
            known,
            budget,
            builders,
            options.strategy,
            rng,
            reach_all=bool(options.buckets),
        )


def _runner(rpc: str | None, key: str, timeout: float, say: Progress) -> Runner:
    if rpc is None:
        return LocalRunner(timeout)
    from gqa_compiler.tuning.measure.rpc_client import RpcRunner

    return RpcRunner(rpc, key, timeout, say)
