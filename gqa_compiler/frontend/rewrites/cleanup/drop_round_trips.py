"""Removes reshapes and transposes that undo each other, as those around a fused node do."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter


def drop_round_trips(rewriter: Rewriter) -> None:
    def bypass(node: ir.Node) -> None:
        rewriter.replace(node.outputs[0], original(rewriter.tensors, node.outputs[0]))

    rewriter.each(["Reshape", "Transpose"], bypass, "left alone")
