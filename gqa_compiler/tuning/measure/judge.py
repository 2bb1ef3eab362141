"""Turns measurements into records. Each is in the database before the next one starts."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gqa_compiler.ir.workloads import CallShape, MatMul, label
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress
from gqa_compiler.tuning.measure.jobs import Job, Outcome, Runner
from gqa_compiler.tuning.measure.worker import CallFailedError
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.records import Key, Knobs, Record, best_first

TRIAL_ROUNDS, FINAL_ROUNDS = 4, 15
FINALISTS = 3
LEAST_GAIN = 1.03
LEAST_ROUNDS_WON = 12  # chance alone gets this far once in 57 finals
LEAST_GAIN_WHEN_WARM = 0.97


@dataclass(frozen=True)
class Contest:
    """A task without its search space, which only the compiler knows."""

    key: Key
    default: Knobs
    typical: CallShape
    smallest: CallShape

    def __str__(self) -> str:
        return f"{label(self.key.spec)} {self.key.bucket.name}"


@dataclass
class History:
    """What is known of one contest."""

    contest: Contest
    records: list[Record]
    earlier_trials: int = 0  # whose records are elsewhere

    @property
    def length(self) -> int:
        return max([self.earlier_trials, *(record.trial for record in self.records)])

    @property
    def winner(self) -> Record | None:
        return min((r for r in self.records if r.kind == "winner"), key=best_first, default=None)

    @property
    def is_judged(self) -> bool:
        return self.length == max((r.trial for r in self.records if r.kind == "winner"), default=0)

    @property
    def timed(self) -> list[Record]:
        return sorted((r for r in self.records if r.kind != "failure"), key=best_first)

    def has_tried(self, knobs: Knobs) -> bool:
        return any(record.knobs == knobs for record in self.records)


class Judge:
    def __init__(
        self,
        runner: Runner,
        database: Database,
        artifact: Callable[[Key, Knobs], Path],
        threads: int | None,
        progress: Progress,
    ) -> None:
        """`artifact` raises CallFailedError for knobs that could not be built."""
        self._runner, self._database, self._artifact = runner, database, artifact
        self._threads, self._progress = threads, progress
        self.trials = 0

    def try_out(
        self,
        history: History,
        candidates: Sequence[Knobs],
        in_time: Callable[[], bool] = lambda: True,
    ) -> None:
        def one(number: int, knobs: Knobs) -> None:
            if in_time():
                record = self._trial(history.contest, number, knobs)
                self._keep(history, record)
                self.trials += 1
                best = max(1, *(known.gain for known in history.records))
                result = f"{record.gain:.2f}x" if record.gain else f"failed, {record.method}"
                self._progress(
                    f"Trial {self.trials}, {history.contest}: {result}; best {best:.2f}x"
                )

        pool = ThreadPoolExecutor(self._runner.slots())
        try:
            list(pool.map(one, range(history.length + 1, 1 << 62), candidates))
        finally:
            pool.shutdown(cancel_futures=True)

    def conclude(self, history: History) -> None:
        """Records the best knobs if they win afresh, and otherwise the default's."""
        if history.is_judged:
            return
        contest = history.contest
        self._progress(f"Timing the best of {contest} again")
        finalists: list[Knobs] = []
        for record in history.timed:
            if record.gain >= LEAST_GAIN and record.knobs not in [contest.default, *finalists]:
                finalists.append(record.knobs)
        winner = None
        try:
            winner = self._final(contest, finalists[:FINALISTS], history.length)
        except CallFailedError as error:
            self._progress(f"A finalist of {contest} failed: {error}")
        self._keep(history, winner or self._default_record(contest, "winner", history.length))

    def _trial(self, contest: Contest, number: int, knobs: Knobs) -> Record:
        try:
            job = self._job(contest, [knobs], TRIAL_ROUNDS)
            return _record(contest, "trial", number, knobs, job, self._runner.run(job))
        except CallFailedError as error:
            # The knobs are to blame only if the default runs.
            device = self._default_record(contest, "trial", number).device
            return Record(1, contest.key, "failure", number, knobs, device, str(error)[:300])

    def _final(self, contest: Contest, finalists: list[Knobs], length: int) -> Record | None:
        if not finalists:
            return None
        best = finalists[0]
        if len(finalists) > 1:
            _, *times = self._runner.run(self._job(contest, finalists, 2 * TRIAL_ROUNDS)).seconds
            medians = list(map(statistics.median, times))
            best = finalists[medians.index(min(medians))]
        # The times that picked it are biased by that choice, so they do not count.
        job = self._job(contest, [best], FINAL_ROUNDS)
        outcome = self._runner.run(job)
        record = _record(contest, "winner", length, best, job, outcome)
        won = sum(ours < default for default, ours in zip(*outcome.seconds, strict=True))
        if record.gain < LEAST_GAIN or won < LEAST_ROUNDS_WON:
            return None
        for step in (contest.smallest, contest.typical):
            warm = self._runner.run(replace(job, step=step, cold=False))
            default, ours = map(statistics.median, warm.seconds)
            if default / ours < LEAST_GAIN_WHEN_WARM:
                return None
        return record

    def _default_record(
        self, contest: Contest, kind: Literal["winner", "trial"], number: int
    ) -> Record:
        try:
            job = self._job(contest, [], TRIAL_ROUNDS)
            return _record(contest, kind, number, contest.default, job, self._runner.run(job))
        except CallFailedError as error:
            raise GqaError(f"The default kernel of {contest} cannot be timed: {error}") from error

    def _job(self, contest: Contest, candidates: list[Knobs], rounds: int) -> Job:
        key, step = contest.key, contest.typical
        artifacts = [self._artifact(key, knobs) for knobs in [contest.default, *candidates]]
        cold = isinstance(key.spec, MatMul) or step.length > step.tokens
        return Job(key.spec, step, cold, artifacts, rounds, self._threads)

    def _keep(self, history: History, record: Record) -> None:
        self._database.add([record])
        history.records.append(record)


def _record(
    contest: Contest,
    kind: Literal["winner", "trial"],
    number: int,
    knobs: Knobs,
    job: Job,
    outcome: Outcome,
) -> Record:
    step = job.step
    method = (
        f"median of {job.rounds} interleaved bursts, {'cold' if job.cold else 'warm'} cache, "
        f"{step.tokens} new of {step.length} tokens, batch {step.batch}"
    )
    times = [float(f"{statistics.median(seconds):.4g}") for seconds in outcome.seconds]
    return Record(1, contest.key, kind, number, knobs, outcome.device, method, times[-1], times[0])
