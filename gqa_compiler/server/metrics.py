"""What Prometheus reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gqa_compiler.generation.generator import TextGenerator
from gqa_compiler.generation.stream import Completion

_GAUGES = {
    "running": "Replies in the batch",
    "waiting": "Replies that wait for a place in the batch",
    "blocks": "Cache blocks allocated",
    "free_blocks": "Cache blocks that no reply holds",
    "cached_blocks": "Free blocks that still hold a prefix",
}
_TOTALS = {
    "prompt_tokens": "Tokens of prompts",
    "cached_tokens": "Tokens of prompts that were found in the cache",
    "generated_tokens": "Tokens of replies",
    "evictions": "Times that a reply gave up its blocks, to be recomputed",
    "steps": "Steps of the model",
}
_SECONDS = [digit * 10.0**power for power in range(-3, 2) for digit in (1, 2.5, 5)]


class Metrics:
    def __init__(self, generator: TextGenerator) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_SchedulerCollector(generator))
        ProcessCollector(registry=registry)
        self.errors = Counter("gqac_errors", "Failed requests", ["status"], registry=registry)
        self._replies = Counter("gqac_replies", "Whole replies", ["reason"], registry=registry)
        self._first, self._between = (
            Histogram(f"gqac_{name}_seconds", meaning, registry=registry, buckets=_SECONDS)
            for name, meaning in [
                ("time_to_first_token", "From joining the queue to the first token"),
                ("time_between_tokens", "Each reply's mean time between tokens"),
            ]
        )

    def record(self, completions: Iterable[Completion]) -> None:
        for completion in completions:
            self._replies.labels(completion.stop_reason).inc()
            self._first.observe(completion.prefill_seconds)
            if completion.decode_steps:
                self._between.observe(completion.decode_seconds / completion.decode_steps)


class _SchedulerCollector(Collector):
    def __init__(self, generator: TextGenerator) -> None:
        self._generator = generator

    def collect(self) -> Iterator[Metric]:
        counters = asdict(self._generator.counters())
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"gqac_{name}", meaning, counters[name])
        for name, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"gqac_{name}", meaning, counters[name])
