"""The ONNX model behind an artifact, and how to give it the same call."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.loader.assembly import assemble
from gqa_compiler.frontend.loader.cuda_layout import state_layouts
from gqa_compiler.frontend.loader.source import load_model
from gqa_compiler.model_files.obtain import Choice, ModelLike, obtain
from gqa_compiler.reference.cache_format import Array, Tensors
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress

IN_PLACE_OPERATORS = ("GroupQueryAttention", "TensorScatter")


def obtain_source(compiled: Model, model: ModelLike, progress: Progress) -> ModelLike:
    """Of a folder or a repository, the variant or the export that the artifact was made from."""
    manifest = compiled.manifest
    choice = Choice(manifest.variant, manifest.precision, manifest.target, recorded=True)
    return obtain(model, choice, progress)


def read_source(location: ModelLike) -> ir.Model:
    """A fresh copy that needs nothing from the model's folder, for the reference or a new build."""
    model = assemble(load_model(location)).model
    state_layouts(model.graph)
    return model


class SourceModel:
    """Refuses a model that does not have the artifact's inputs and outputs."""

    def __init__(self, compiled: Model, location: ModelLike) -> None:
        self.location, self.graph = location, read_source(location).graph
        signature = compiled.signature
        ours = {info.name for info in [*signature.inputs, *signature.outputs]}
        theirs = {str(value.name): value for value in [*self.graph.inputs, *self.graph.outputs]}
        if strangers := sorted((ours ^ theirs.keys()) - self.graph.initializers.keys()):
            raise GqaError(
                f"{compiled.folder} was not compiled from this model: only one of the two has an "
                f"input or output {strangers[0]!r}."
            )
        # The compiler can turn a concatenated cache into a fixed one. The source still grows it.
        self._growing = {
            past
            for present, past in signature.caches.items()
            if present not in signature.states and not _is_fixed(theirs[present])
        }

    def shared(self, caches: Mapping[str, str]) -> dict[str, str]:
        """Those of the presents that can share their past's buffer in the source too."""
        return {present: past for present, past in caches.items() if past not in self._growing}

    def feeds(self, feeds: Tensors, past: int) -> dict[str, Array]:
        """Cuts each cache that the source grows to its `past` tokens."""
        return {
            name: np.ascontiguousarray(array[:, :, :past]) if name in self._growing else array
            for name, array in feeds.items()
        }


def _is_fixed(present: ir.Value) -> bool:
    node = present.producer()
    while node and node.op_type == "Identity" and node.inputs[0]:
        node = node.inputs[0].producer()
    return node is not None and node.op_type in IN_PLACE_OPERATORS
