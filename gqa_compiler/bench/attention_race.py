"""Times one attention kernel beside ONNX Runtime at its best, and compares their outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.peer.ort_peer import OrtPeer, OrtUnavailableError
from gqa_compiler.reference.cache_format import CACHES, Tensors
from gqa_compiler.reference.compare import Difference
from gqa_compiler.reference.precision import coarsest, peer_difference, relative_tolerance
from gqa_compiler.support.timing import TimedCall, Timing, race

if TYPE_CHECKING:
    from gqa_compiler.runtime.model import Model


@dataclass(frozen=True)
class AttentionRace:
    ours: Timing
    ort: Timing | None  # the faster of its two paths
    difference: Difference | None  # of the outputs
    refusal: str | None  # why ONNX Runtime did not run
    others: dict[str, Timing] = field(default_factory=dict)


def race_attention(
    kernel: Model,
    feeds: Tensors,
    ort_spec: AttentionSpec,
    *,
    ort_feeds: Tensors | None = None,
    threads: int,
    rounds: int = 5,
    growing: bool = False,
    others: Mapping[str, TimedCall] | None = None,
) -> AttentionRace:
    """Both sides write into the caches of their feeds, and by default use the very same arrays.

    With `growing`, they write new presents. The `others` are timed in the same rounds.
    """
    caches, others = CACHES if ort_spec.has_past and not growing else {}, dict(others or {})
    ort_feeds = ort_feeds or feeds
    calls: dict[str, TimedCall] = {"ours": partial(kernel.run, None, feeds, inplace=bool(caches))}
    try:
        peers = [OrtPeer(attention_model(ort_spec), threads, tiled=t) for t in (True, False)]
        # On a copy, because a call that moves a window cache cannot be repeated exactly.
        scratch = {name: ort_feeds[name].copy() for name in caches.values()}
        expected = peers[0].bind({**ort_feeds, **scratch}, caches).output("output")
    except OrtUnavailableError as refusal:
        timings = race(calls | others, rounds=rounds)
        return AttentionRace(timings.pop("ours"), None, None, str(refusal), timings)
    actual = kernel.run(None, feeds, inplace=bool(caches))[0]
    tolerance = relative_tolerance(coarsest([ort_spec.dtype, ort_spec.quantization]))
    found = peer_difference("output", actual, expected, tolerance)

    calls |= {f"ort {i}": peer.bind(ort_feeds, caches) for i, peer in enumerate(peers)}
    timings = race(calls | others, rounds=rounds)
    ours, extra = timings.pop("ours"), {name: timings.pop(name) for name in others}
    fastest = Timing(min(t.median for t in timings.values()), min(t.best for t in timings.values()))
    return AttentionRace(ours, fastest, found, None, extra)
