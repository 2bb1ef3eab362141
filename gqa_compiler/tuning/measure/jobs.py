"""Checks some candidates and times them in turns. This is all that runs on the device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from gqa_compiler.ir.workloads import CallShape, Workload
from gqa_compiler.reference.cache_format import Array
from gqa_compiler.reference.compare import Difference
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import GqaError
from gqa_compiler.targets.common.stopwatch import Probe, Stopwatch
from gqa_compiler.targets.registry import load, make_stopwatch
from gqa_compiler.tuning.measure import probes
from gqa_compiler.tuning.measure.worker import Worker


@dataclass(frozen=True)
class Job:
    workload: Workload
    step: CallShape
    cold: bool
    artifacts: list[Path]  # the default's, then the candidates'
    rounds: int
    threads: int | None


@dataclass(frozen=True)
class Outcome:
    device: str
    seconds: list[list[float]]  # of each artifact, in each round


class Runner(Protocol):
    def slots(self) -> int:
        """How many jobs may run at once."""

    def run(self, job: Job) -> Outcome:
        """Raises CallFailedError if an artifact is wrong, crashes or hangs."""

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, timeout: float) -> None:
        self._worker = Worker(run_job, timeout)

    def slots(self) -> int:
        return 1

    def run(self, job: Job) -> Outcome:
        return self._worker(job)

    def close(self) -> None:
        self._worker.close()


@dataclass(frozen=True)
class _Bench:
    probe: Probe
    expected: Array  # the default's output
    stopwatch: Stopwatch


# Only the latest is kept: its inputs take longer to make than a trial, and much memory.
_benches: dict[tuple[Workload, CallShape, bool], _Bench] = {}


def run_job(job: Job) -> Outcome:
    models = [load(folder, threads=job.threads) for folder in job.artifacts]
    bench = _bench(job, models[0])
    for model in models[1:]:
        _require(probes.against_reference(job.workload, job.step, model), "the reference")
        output = probes.first_output(job.workload, bench.probe, model)
        _require(probes.against_peer(job.workload, output, bench.expected), "the default")
    seconds: list[list[float]] = [[] for _ in models]
    turns = list(zip(models, seconds, strict=True))
    for _ in range(job.rounds):
        for model, samples in turns:
            samples.append(bench.stopwatch.seconds(model))
        turns.reverse()
    return Outcome(bench.stopwatch.device(models[0]), seconds)


def _bench(job: Job, default: Model) -> _Bench:
    key = job.workload, job.step, job.cold
    if key not in _benches:
        _benches.clear()
        probe = probes.probe(job.workload, job.step, default)
        expected = probes.first_output(job.workload, probe, default)
        timed = probe if job.cold else replace(probe, streamed=())
        _benches[key] = _Bench(probe, expected, make_stopwatch(default.manifest.target, timed))
    return _benches[key]


def _require(found: Difference, rival: str) -> None:
    if not found.passed:
        raise GqaError(f"it differs from {rival}: {found}")
