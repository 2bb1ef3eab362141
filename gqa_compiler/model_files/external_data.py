"""The files in which a graph keeps its weights."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError


def data_locations(graph: Path) -> set[str]:
    """As the graph spells them. A broken graph has none, and loading it says what is wrong."""
    try:
        loaded = ir.from_proto(onnx.load(graph, format="protobuf", load_external_data=False))
    except (DecodeError, ValueError, TypeError, RuntimeError):
        return set()
    tensors = [value.const_value for g in loaded.graphs() for value in g.initializers.values()]
    tensors += [a.value for node in loaded.graph.all_nodes() for a in node.attributes.values()]
    return {str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
