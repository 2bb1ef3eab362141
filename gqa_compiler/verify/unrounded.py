"""Checks a model that rounds its activations through a second build, which does not.

The noise of rounding can hide a whole wrong layer near the logits. The second build has the same
weights and the same graph, and must match its source as closely as a float model does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.peer.source_model import read_source
from gqa_compiler.reference.quantized_nodes import rounding_decides
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.progress import Progress
from gqa_compiler.targets.registry import load
from gqa_compiler.verify.graph import GraphVerifier
from gqa_compiler.verify.rebuild import CannotRebuildError, rebuilt
from gqa_compiler.verify.report import Check

SUBJECT = "unrounded"


class UnroundedVerifier:
    def __init__(self, compiled: Model, source: ModelLike, threads: int | None) -> None:
        self._compiled, self._threads = compiled, threads
        self._source = read_source(source)
        self.notes: list[str] = []

    def checks(self, say: Progress) -> Iterator[Check]:
        graph = self._source.graph
        if not rounding_decides(graph):
            return
        for node in graph:
            node.attributes.pop("accuracy_level", None)
        say("Compiling the model again, without rounding")
        try:
            with rebuilt(self._source, self._compiled.manifest) as (path, folder):
                yield from self._compare(path, folder, say)
        except CannotRebuildError as error:
            self.notes.append(f"The model was not checked without its rounding. {error}")

    def _compare(self, source: Path, folder: Path, say: Progress) -> Iterator[Check]:
        twin = load(folder, threads=self._threads)
        if twin.manifest.weights == self._compiled.manifest.weights:
            yield Check(SUBJECT, "weights", "checksum", True, None, None, "identical")
        else:
            reason = "This model gives other weights than the artifact has."
            yield Check.failure(SUBJECT, "weights", "checksum", reason)
        if rounding_decides(self._source.graph):
            self.notes.append(
                "The model's rounding cannot be turned off, so a second build checked only the "
                "artifact's weights."
            )
            return
        twin.companions = self._compiled.companions  # they name the inputs and outputs
        for check in GraphVerifier(twin, source, self._threads).checks(say):
            yield replace(check, subject=SUBJECT)
        self.notes.append(
            "The model was compiled again without accuracy_level. That build must have the "
            "artifact's weights, and match its source to the precision of its types."
        )
