"""Computes sizes from the shapes of the graph's inputs.

Exporters read sizes off whatever tensor is at hand, which would keep repeated keys and whole
masks alive after attention has stopped using them.
"""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.sizes.facts import symbols_of
from gqa_compiler.ir.sizes.polynomial import Dims, Poly


def plain_sizes(rewriter: Rewriter) -> None:
    tensors, build = rewriter.tensors, rewriter.build

    def is_input_size(size: Poly) -> bool:
        return any(value.is_graph_input() for value, _ in tensors.axes_of_size(size)[:1])

    def sizes_in(value: ir.Value) -> Dims | None:
        dtype, shape = tensors.known(value)
        is_vector = dtype == ir.DataType.INT64 and shape is not None and len(shape) < 2
        if not is_vector or (contents := tensors.contents(value)) is None:
            return None
        is_plain = all(is_input_size(Poly.of(symbol)) for symbol in symbols_of(contents.flat))
        return tuple(contents.flat) if is_plain else None

    for node in list(rewriter.model.graph):
        if all(sizes_in(output) is not None for output in node.outputs):
            continue
        for position, value in enumerate(node.inputs):
            if value is None or value.producer() is None or tensors.constant(value) is not None:
                continue
            if (sizes := sizes_in(value)) is not None:
                plain = build.sizes(sizes) if tensors.shape(value) else build.size(sizes[0])
                node.replace_input_with(position, plain)
    rewriter.tidy()
