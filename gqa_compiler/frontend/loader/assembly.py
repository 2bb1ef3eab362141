"""Makes one plain graph of a model that was published in parts or with two branches."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import PurePosixPath

from gqa_compiler.frontend.loader.merged_decoder import CACHED, cache_switch, keep_branch
from gqa_compiler.frontend.loader.source import Source, load_model
from gqa_compiler.frontend.loader.token_embedding import join_embedding
from gqa_compiler.model_files.variants import embedding_of
from gqa_compiler.support.errors import GqaWarning


def assemble(source: Source) -> Source:
    """Changes the source's model."""
    model, files = source.model, source.files
    if files and files.embedding:
        join_embedding(model, load_model(files.embedding).model)
    elif files and any(value.name == "inputs_embeds" for value in model.graph.inputs):
        names = [path.name for path in files.graph.parent.glob("*.onnx")]
        if embedding := embedding_of(PurePosixPath(files.graph.name), names):
            warnings.warn(
                f"{files.graph.name} is taken alone, so it needs embeddings and cannot generate "
                f"text. To join {embedding} to it, name the folder, with "
                f"--variant {files.graph.name}.",
                GqaWarning,
                stacklevel=2,
            )
    if cache_switch(model.graph) is None:
        return source
    merged = model.clone()
    keep_branch(model, CACHED)
    return replace(source, merged=merged)
