"""Times rival calls fairly: in alternating bursts, and never while another's threads spin."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from gqa_compiler.support.errors import GqaError

TimedCall = Callable[[], object]

IDLE_PROBE_SECONDS = 0.02  # several ticks of the kernel's CPU accounting
IDLE_SHARE = 0.25  # of one core; a progress display stays below it
IDLE_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Timing:
    """Seconds for one call."""

    median: float
    best: float


def wait_until_idle() -> None:
    """Thread pools spin for a while after their last job, and would take cores from a rival."""
    deadline = time.monotonic() + IDLE_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(IDLE_PROBE_SECONDS)
        if time.process_time() - used < IDLE_SHARE * IDLE_PROBE_SECONDS:
            return
    raise GqaError("Cannot measure time: other threads of this process keep the CPU busy.")


def race(
    calls: Mapping[str, TimedCall], *, rounds: int = 5, burst: float = 0.05
) -> dict[str, Timing]:
    """In each round, each call repeats for `burst` seconds. Calls must block until they finish."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            wait_until_idle()
            seconds[name] += burst_of(call, burst)
    return {name: Timing(statistics.median(s), min(s)) for name, s in seconds.items()}


def burst_of(call: TimedCall, duration: float) -> list[float]:
    marks = [time.perf_counter()]
    while len(marks) < 2 or marks[-1] - marks[0] < duration:
        call()
        marks.append(time.perf_counter())
    samples = [end - start for start, end in pairwise(marks)]
    return samples[1:] or samples  # the first call wakes the threads
