"""Times an artifact: each attention kernel alone, and a language model end to end."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gqa_compiler.artifact.manifest import AttentionInfo
from gqa_compiler.bench.attention_race import race_attention
from gqa_compiler.bench.report import BenchReport, Measurement
from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.peer.hosted_model import repeatable_call, whole_model
from gqa_compiler.peer.language import LanguageFeeds
from gqa_compiler.peer.ort_peer import OrtPeer, OrtUnavailableError, ort_version
from gqa_compiler.peer.source_model import SourceModel, obtain_source
from gqa_compiler.peer.steps import phase
from gqa_compiler.profiling.shape import StepShape, asked_for
from gqa_compiler.profiling.steps import (
    attention_feeds,
    caches_on_device,
    check_room,
    context_length,
)
from gqa_compiler.runtime.model import GpuModel, Model
from gqa_compiler.support.buckets import Bucket
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress
from gqa_compiler.support.timing import TimedCall, race
from gqa_compiler.targets.registry import load

# New tokens, and tokens before them.
ATTENTION_STEPS = ((1, 512), (1, 4096), (128, 0), (1024, 0))
CHUNK_PAST = 2048
LONG_PAST = 16384
MODEL_STEPS = ((128, 0), (1, 128), (1, 2047))
ROUNDS = 3


def bench(
    folder: str | os.PathLike[str],
    model: ModelLike | None = None,
    *,
    batch: int | None = None,
    tokens: int | None = None,
    past: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> BenchReport:
    """With `model`, the artifact's source, ONNX Runtime is also timed end to end.

    batch, tokens and past are as for `profile`. Without lengths, several are timed.
    """
    say = progress or (lambda line: None)
    compiled = load(folder, threads=threads)
    *_, asked = asked_for(batch, tokens, past, context_length(compiled))
    named = [] if tokens is None and past is None else [asked]
    source = None
    if model is not None:
        model = obtain_source(compiled, model, say)
        compiled = whole_model(compiled, model)
        source = SourceModel(compiled, model)
    notes: list[str] = []
    if isinstance(compiled, GpuModel):
        notes.append(
            "Times include copies to and from the GPU: of every tensor for attention alone, and "
            "of tokens and logits for the model. ONNX Runtime runs on the CPU."
        )
        if compiled.adapter:
            notes.append(f"The adapter is {compiled.adapter}.")
    attention = [
        measurement
        for index, info in enumerate(compiled.manifest.attention)
        for measurement in _time_kernel(
            compiled, index, named or _bucket_steps(info, asked.batch), say, notes
        )
    ]
    whole = []
    if LanguageFeeds.suit(compiled):
        shapes = named or [StepShape(asked.batch, *lengths) for lengths in MODEL_STEPS]
        whole = list(_time_model(compiled, source, shapes, say, notes))
    elif compiled.manifest.attention_only and source is None:
        notes.append("Give the source model to time it inside ONNX Runtime, end to end.")
    elif any(info.spec.paged for info in compiled.manifest.attention):
        notes.append(
            "Its cache is paged, so only attention was timed, in blocks of 16. `gqac profile` "
            "times its step."
        )
    else:
        notes.append("It is not a language model, so only attention was timed.")
    return BenchReport(
        compiled.threads, ort_version(), attention, whole, list(dict.fromkeys(notes))
    )


def _served_by(info: AttentionInfo, shape: StepShape) -> Bucket:
    buckets = (entry.bucket for entry in info.buckets)
    return next(b for b in buckets if all(b.conditions(shape.tokens, shape.length, shape.batch)))


def _bucket_steps(info: AttentionInfo, batch: int) -> Iterator[StepShape]:
    """The usual steps by bucket. A bucket that they miss is timed at its limits."""
    for bucket in (entry.bucket for entry in info.buckets):
        new = min(bucket.tokens or 128, bucket.length or 128)
        at_limits = [(new, bucket.length - new if bucket.length else CHUNK_PAST)]
        for steps in (ATTENTION_STEPS, at_limits, [(new, LONG_PAST)]):
            possible = (StepShape(batch, new, past * info.spec.has_past) for new, past in steps)
            if served := [x for x in dict.fromkeys(possible) if _served_by(info, x) == bucket]:
                yield from served
                break


def _time_kernel(
    compiled: Model, index: int, shapes: Iterable[StepShape], say: Progress, notes: list[str]
) -> Iterator[Measurement]:
    kernel, info = compiled.attention(index), compiled.manifest.attention[index]
    subject, spec = f"attention {index}", info.spec
    # The feeds' positions are consecutive, so ONNX Runtime's reading of them gives the same.
    is_exact = spec.positions == "exact" and not spec.paged
    ort_spec = replace(spec, positions="given", wide_tables=False) if is_exact else spec
    for shape in (replace(x, past=x.past * spec.has_past) for x in shapes):
        say(f"Timing {subject}: {shape}")
        feeds = attention_feeds(compiled, index, shape)
        theirs = {n: x.astype(ort_spec.input_types[n], copy=False) for n, x in feeds.items()}
        result = race_attention(
            kernel, feeds, ort_spec, ort_feeds=theirs, threads=compiled.threads, rounds=ROUNDS
        )
        if result.refusal:
            notes.append(result.refusal)
        if result.difference and not result.difference.passed:
            notes.append(f"{subject} differs from ONNX Runtime: {result.difference}")
        yield Measurement.of(subject, _served_by(info, shape).name, shape, result.ours, result.ort)
    if spec.window and not (spec.window_cache or spec.paged) and ort_version():
        notes.append(
            f"ONNX Runtime reads the whole cache for {subject}, despite its window. It would be "
            "faster on a model exported with sliding_window_cache=1."
        )


def _peer(compiled: Model, source: SourceModel | None, notes: list[str]) -> OrtPeer | None:
    if source is None:
        notes.append("Give the source model to time ONNX Runtime end to end.")
        return None
    try:
        return OrtPeer(source.location, compiled.threads)
    except OrtUnavailableError as refusal:
        notes.append(str(refusal))
        return None


def _time_model(
    compiled: Model,
    source: SourceModel | None,
    shapes: list[StepShape],
    say: Progress,
    notes: list[str],
) -> Iterator[Measurement]:
    """Both sides compute the logits of every position, and share the cache if the model can."""
    peer = _peer(compiled, source, notes)
    for asked in shapes:
        sequence, past = LanguageFeeds(compiled, asked.length), asked.past
        shape = replace(asked, tokens=sequence.fixed_sequence or asked.tokens)
        if past and not sequence.has_cache:
            notes.append("The model has no cache, so it was not timed after a past.")
            continue
        say(f"Timing the model: {shape}")
        check_room(shape, sequence.step_bytes(shape.tokens, past) * shape.batch)
        sequence.pretend(past)
        feeds = sequence.step(sequence.random_tokens(shape.tokens), past, shape.batch)
        try:
            ours = feeds | caches_on_device(compiled, feeds, sequence.shared.values())
            calls: dict[str, TimedCall] = {"ours": repeatable_call(compiled, ours, sequence.shared)}
        except GqaError as error:  # most often a context shorter than the step
            notes.append(f"The model was not timed on {shape}: {error}")
            continue
        if source and peer:
            try:
                bound = peer.bind(source.feeds(feeds, past), source.shared(sequence.shared))
                bound.output(sequence.logits)
                calls["ort"] = bound
            except OrtUnavailableError as refusal:
                notes.append(str(refusal))
        timings = race(calls, rounds=ROUNDS, burst=0.2)
        yield Measurement.of(
            "model", phase(shape.tokens, past), shape, timings["ours"], timings.get("ort")
        )
