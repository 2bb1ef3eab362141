"""The knobs of linear attention that the tuner may try on any GPU."""

from __future__ import annotations

from gqa_compiler.attention.linear import longest_chunk
from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.schedules.gpu.linear_attention import Layout, RecurrenceKnobs, default_schedule
from gqa_compiler.support.buckets import Bucket
from gqa_compiler.tuning_db.records import Knobs
from gqa_compiler.tuning_db.space import Choices, KnobClasses, Space

RECURRENCE_VERSION = 1

RECURRENCE_KNOBS = KnobClasses({"recurrence": RecurrenceKnobs})
_THREADS, _MOST_HELD = range(32, 257), 64


def recurrence_space(target: str, arch: str, spec: LinearAttentionSpec, most_bytes: int) -> Space:
    """A block may have `most_bytes` of shared memory."""

    def generators(bucket: Bucket, _: Knobs) -> list[Choices]:
        chunks = [n for n in (1, 2, 3, 4, 6, 8) if n <= longest_chunk(spec, bucket.tokens or n)]
        sizes: Choices = {"columns": [4, 8, 16, 32, 64], "slices": [1, 2, 4, 8, 16]}
        return [{"kernel": ["recurrence"], "chunk": chunks, **sizes}]

    def feasible(text: Knobs) -> bool:
        layout = Layout(spec, RECURRENCE_KNOBS.as_object(text))
        fits = layout.held <= _MOST_HELD and layout.shared_bytes <= most_bytes
        return fits and layout.threads in _THREADS

    defaults = [(b, RECURRENCE_KNOBS.as_text(k)) for b, k in default_schedule(spec, most_bytes)]
    return Space(target, arch, RECURRENCE_VERSION, spec, defaults, generators, feasible)
