"""Times GPU work by replaying a CUDA graph."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

REPLAYS = 15


def microseconds(calls: Sequence[Callable[[], object]]) -> float:
    """The median time of one call, in a graph that holds them all."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for call in calls:
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        for call in calls:
            call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 3)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = [a.elapsed_time(b) for a, b in itertools.pairwise(marks[2:])]
    # A rest, so that this measurement's power draw does not slow the next.
    time.sleep(min(4 * sum(spans) / 1000, 0.1))
    return statistics.median(spans) * 1000 / len(calls)
