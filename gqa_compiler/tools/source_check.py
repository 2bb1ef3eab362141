"""Catches the wrong source model early, before its numbers are compared with an artifact's."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.errors import GqaError
from gqa_compiler.frontend.source import ModelLike, load_model
from gqa_compiler.runtime.model import Model


def source_graph(compiled: Model, source: ModelLike) -> ir.Graph:
    """Raises unless the model has the artifact's inputs and outputs."""
    signature, graph = compiled.signature, load_model(source).model.graph
    ours = {info.name for info in [*signature.inputs, *signature.outputs]}
    theirs = {str(value.name) for value in [*graph.inputs, *graph.outputs]}
    if strangers := sorted((ours ^ theirs) - graph.initializers.keys()):
        raise GqaError(
            f"{compiled.folder} was not compiled from this model: only one of the two has an "
            f"input or output {strangers[0]!r}."
        )
    return graph
