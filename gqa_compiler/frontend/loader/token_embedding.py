"""Joins the graph that embeds tokens to the decoder that it was published beside."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from gqa_compiler.frontend.loader.merged_decoder import adopt
from gqa_compiler.support.errors import GqaError

# Where a vision or audio encoder's results would come in. Text has none.
MEDIA_FEATURES = ("audio_features", "image_features", "video_features")


def join_embedding(decoder: ir.Model, embedding: ir.Model) -> None:
    """Each input of the decoder that is an output of the other graph is computed instead."""
    graph, front = decoder.graph, embedding.graph
    inputs = {value.name: value for value in graph.inputs}
    if inputs.keys().isdisjoint(value.name for value in front.outputs):
        return
    _leave_out_media(embedding)
    links = {inputs[value.name]: value for value in front.outputs if value.name in inputs}
    own_inputs = [value for value in front.inputs if value.const_value is None]
    nodes, weights = list(front), list(front.initializers.values())
    for part in (front.inputs, front.outputs, front.initializers):
        part.clear()
    front.remove(nodes)
    first = graph[0]
    adopt(graph, first, nodes, weights)
    embeds = next(iter(links))
    for value in reversed(own_inputs):
        if value.name in inputs:
            value.replace_all_uses_with(inputs[value.name])
            continue
        if value.shape and embeds.shape and len(value.shape) == 2:  # under the decoder's names
            value.shape = ir.Shape(embeds.shape[:2])
        graph.inputs.insert(0, value)
    for old, new in links.items():
        if old.dtype is not None and new.dtype != old.dtype:  # of another variant
            graph.insert_before(first, cast := ir.node("Cast", [new], {"to": int(old.dtype)}))
            (new,) = cast.outputs
        old.replace_all_uses_with(new)
        graph.inputs.remove(old)
    for domain, version in embedding.opset_imports.items():
        decoder.opset_imports.setdefault(domain, version)
    NameFixPass()(decoder)


def _leave_out_media(embedding: ir.Model) -> None:
    """Without features, the nodes that scatter them among the tokens change nothing."""
    graph = embedding.graph
    features = [value for value in graph.inputs if value.name in MEDIA_FEATURES]
    derived: set[ir.Value | None] = set(features)
    for node in graph:
        if node.op_type == "ScatterND" and node.inputs[-1] in derived and node.inputs[0]:
            graph.insert_before(node, copy := ir.node("Identity", node.inputs[:1]))
            old, new = node.outputs[0], copy.outputs[0]
            new.name, new.type = old.name, old.type
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        elif not derived.isdisjoint(node.inputs):
            derived.update(node.outputs)
    RemoveUnusedNodesPass()(embedding)
    if needed := [value.name for value in features if value.uses()]:
        raise GqaError(
            f"The graph that embeds tokens cannot do without its input {needed[0]!r}. Vision and "
            "audio encoders are out of scope. Name the decoder's .onnx file to compile it alone."
        )
    for value in features:
        graph.inputs.remove(value)
