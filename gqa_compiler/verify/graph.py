"""Compares every output of a compiled graph with ONNX Runtime's, or with the ONNX reference's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.peer.graph_feeds import GraphFeeds
from gqa_compiler.peer.language import LanguageFeeds
from gqa_compiler.peer.ort_peer import OrtPeer, OrtUnavailableError, ort_version
from gqa_compiler.peer.source_model import SourceModel, read_source
from gqa_compiler.peer.steps import describe_step, phase
from gqa_compiler.reference.cache_format import Array, CacheFormat, Tensors, resident_rows
from gqa_compiler.reference.compare import Difference, difference, worst
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.reference.precision import (
    coarsest,
    graph_precisions,
    largest_value,
    relative_tolerance,
)
from gqa_compiler.reference.quantized_nodes import misread_by_ort, rounding_decides
from gqa_compiler.reference.rounding import RoundingNoise, amplified_difference
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.dtypes import HALVES
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.fork_safe import cached_property
from gqa_compiler.support.progress import Progress
from gqa_compiler.verify.report import Check

SUBJECT = "model"
FALLBACK = "ONNX reference"
NEW_TOKENS = (37, 5, 1, 1)  # a prompt, a chunk and two decode steps


class GraphVerifier:
    def __init__(self, compiled: Model, source: ModelLike, threads: int | None) -> None:
        self._compiled, self._source = compiled, SourceModel(compiled, source)
        self._specs = [kernel.spec for kernel in compiled.manifest.attention]
        graph = self._source.graph
        precisions = graph_precisions(graph)
        self._noise = RoundingNoise() if rounding_decides(graph) else None
        if self._noise and all(node.op_type != "QuantizeLinear" for node in graph):
            precisions.discard("int8 activations")  # what they do is measured instead
        precisions |= {name for spec in self._specs for name in (spec.dtype, spec.quantization)}
        precision = coarsest(precisions)
        layers = sum(len(kernel.nodes) for kernel in compiled.manifest.attention)
        self._tolerance = relative_tolerance(precision, layers)
        self.notes = [
            f"The model's coarsest precision is {precision}, so its outputs may differ by "
            f"{self._tolerance:.2g} of their largest value."
        ]
        if self._noise:
            self.notes[0] += (
                " Rounding also decides its int8 activations or its experts, so they may differ "
                "further, in proportion to what that does to the reference."
            )
        self._threads, self._is_half = threads, precision in HALVES

    @cached_property
    def _ort(self) -> OrtPeer:
        if feature := misread_by_ort(self._source.graph):
            raise OrtUnavailableError(f"On a CPU, ONNX Runtime does not follow {feature}.")
        return OrtPeer(self._source.location, self._threads, exact=True)

    @cached_property
    def _fallback(self) -> GraphReference:
        return GraphReference(read_source(self._source.location))

    @cached_property
    def _rounded_and_exact(self) -> list[GraphReference]:
        location = self._source.location
        return [GraphReference(read_source(location), mode) for mode in ("allowed", "never")]

    def _expected(self, feeds: Tensors) -> tuple[str, Tensors]:
        """The name of a reference that can run the source, and its outputs."""
        try:
            return f"ONNX Runtime {ort_version()}", self._ort.run(feeds)
        except OrtUnavailableError as refusal:
            outputs = self._fallback.run(feeds)
            if (note := f"The {FALLBACK} was used. {refusal}") not in self.notes:
                self.notes.append(note)
            return FALLBACK, outputs

    def checks(self, say: Progress) -> Iterator[Check]:
        if LanguageFeeds.suit(self._compiled):
            return self._language_checks(say)
        return self._single_call_checks(say)

    def _language_checks(self, say: Progress) -> Iterator[Check]:
        """Both sides continue the reference's cache, so that no difference is carried along."""
        sequence, past = LanguageFeeds(self._compiled, 0), 0
        counts = [sequence.fixed_sequence or count for count in NEW_TOKENS]
        sequence = LanguageFeeds(self._compiled, sum(counts))
        for count in counts:
            count = sequence.fixed_sequence or math.ceil(min(count, sequence.capacity / 2))
            if past + count > sequence.capacity:
                return
            feeds = sequence.step(sequence.random_tokens(count, seed=past), past)
            check, expected = self._check(feeds, self._source.feeds(feeds, past), count, past, say)
            if expected is None and phase(count, past) == "chunk":
                # Older exports build a mask that fits only a first prompt or a single token.
                self.notes.append(f"The source cannot run a {check.case}. {check.detail}")
                continue
            yield check
            if expected is None:
                return
            sequence.advance(expected)
            past += count * sequence.has_cache

    def _single_call_checks(self, say: Progress) -> Iterator[Check]:
        maker = GraphFeeds(self._compiled.manifest, self._source.graph)
        calls = (maker.lengths(new, sum(NEW_TOKENS[:i])) for i, new in enumerate(NEW_TOKENS[:3]))
        for shape in dict.fromkeys(calls):
            feeds = maker.make(shape)
            yield self._check(feeds, feeds, shape.sequence, shape.past[0], say)[0]

    def _check(
        self, feeds: Tensors, source_feeds: Tensors, new: int, past: int, say: Progress
    ) -> tuple[Check, Tensors | None]:
        """Also returns the reference's outputs, if it ran. A step runs in place if it can."""
        label, signature = describe_step(new, past), self._compiled.signature
        say(f"Checking the model: {label}")
        try:
            reference, expected = self._expected(source_feeds)
            if self._noise and not self._noise.is_known:
                rounded, exact = (run.run(source_feeds) for run in self._rounded_and_exact)
                for name in exact:
                    pair = self._values(name, rounded[name], exact[name], past + new)
                    self._noise.observe(name, *pair[:2])
        except GqaError as error:
            return Check.failure(SUBJECT, label, FALLBACK, str(error)), None
        has_room = not signature.growing and all(
            expected[present].shape[2] <= feeds[name].shape[2]
            for present, name in signature.caches.items()
        )
        copies = {name: array.copy() for name, array in feeds.items()}
        try:
            outputs = self._compiled.run(None, copies, inplace=has_room)
        except GqaError as error:
            return Check.failure(SUBJECT, label, reference, str(error)), expected
        actual = {info.name: x for info, x in zip(signature.outputs, outputs, strict=True)}
        compare = partial(self._worst, actual, expected, past + new)
        found = compare()
        if not found.passed and self._is_half and not self._noise and reference != FALLBACK:
            with suppress(GqaError):  # then the first verdict stands
                found = compare(self._fallback.run(source_feeds))
            if found.passed:
                self.notes.append(
                    f"In the step '{label}', a token amplifies rounding, as the {FALLBACK} "
                    "shows too. Its tolerance was raised in proportion."
                )
        return Check.of(SUBJECT, label, reference, found), expected

    def _worst(
        self, actual: Tensors, expected: Tensors, tokens: int, other: Tensors | None = None
    ) -> Difference:
        """`other` has the outputs of a second reference."""

        def of(name: str) -> Difference:
            ours, theirs, tolerance = self._values(name, actual[name], expected[name], tokens)
            floor = tolerance * largest_value(theirs)
            if self._noise:
                return self._noise.difference(name, ours, theirs, floor)
            if other is None:
                return difference(name, ours, theirs, floor)
            second = self._values(name, other[name], expected[name], tokens)[0]
            return amplified_difference(name, ours, theirs, second, floor)

        return worst(map(of, actual))

    def _values(
        self, name: str, actual: Array, expected: Array, tokens: int
    ) -> tuple[Array, Array, float]:
        """What is compared of an output, and its relative tolerance."""
        tolerance = self._tolerance
        signature = self._compiled.signature
        if name not in signature.caches or name in signature.states:
            return actual, expected, tolerance
        if not any(spec.paged for spec in self._specs):
            rows = min(resident_rows(spec, tokens, actual.shape[2]) for spec in self._specs)
            actual, expected = actual[:, :, :rows], expected[:, :, :rows]
        formats = {spec.cache_dtype: CacheFormat(spec) for spec in self._specs if spec.quantized}
        if codes := formats.get(actual.dtype.name):
            actual, expected = codes.load(actual), codes.load(expected)
            tolerance += 1 / np.abs(expected).max(initial=1)  # two codes may always round apart
        return actual, expected, tolerance
