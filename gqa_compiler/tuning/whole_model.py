"""Times a model's step with the records that it had before a search, and with those after it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from gqa_compiler.peer.source_model import SourceModel
from gqa_compiler.profiling.clocks import step_seconds
from gqa_compiler.profiling.measure import burst_length
from gqa_compiler.profiling.shape import StepShape
from gqa_compiler.profiling.steps import Step, make_step
from gqa_compiler.support.timing import wait_until_idle
from gqa_compiler.targets.registry import load
from gqa_compiler.tuning.measure.report import StepGain

SECONDS = 3.0  # for each shape, unless _LEAST_ROUNDS take longer
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 25
_TURN_SECONDS = 0.05


def compare(
    before: Path,
    after: Path,
    shapes: Sequence[StepShape],
    threads: int | None,
    source: SourceModel | None = None,
) -> list[StepGain]:
    """Both artifacts are loaded at once. `source` is as for `make_step`."""
    models = [load(folder, threads) for folder in (before, after)]
    return [_race([make_step(model, shape, source) for model in models]) for shape in shapes]


def duration(step_seconds: float) -> float:
    """About what `compare` takes for a shape."""
    return max(SECONDS, 2 * (_LEAST_ROUNDS + 1) * step_seconds)


def _race(steps: list[Step]) -> StepGain:
    burst, rounds = min(map(burst_length, steps)), list[list[float]]()
    end = time.monotonic() + SECONDS
    while len(rounds) < _LEAST_ROUNDS or (len(rounds) < _MOST_ROUNDS and time.monotonic() < end):
        order = -1 if len(rounds) % 2 else 1  # so that a drift favours neither
        rounds.append([_turn(step, burst) for step in steps[::order]][::order])
    before, after = map(statistics.median, zip(*rounds, strict=True))
    won = sum(second < first for first, second in rounds)
    shape = steps[0].shape
    return StepGain(shape.batch, shape.tokens, shape.past, before, after, won, len(rounds))


def _turn(step: Step, burst: int) -> float:
    wait_until_idle()
    end, times = time.monotonic() + _TURN_SECONDS, [step_seconds(step, burst)]
    while time.monotonic() < end:
        times.append(step_seconds(step, burst))
    return statistics.median(times[1:] or times)  # the first wakes the threads
