"""Applies rewrites to a model. gqa_compiler/compiler/pipeline.py has the compiler's, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.attention.allow_fixed_cache import allow_fixed_cache
from gqa_compiler.frontend.rewrites.attention.fuse_attention import (
    ATTENTION_READERS,
    fuse_attention,
    has_attention,
)
from gqa_compiler.frontend.rewrites.cleanup.drop_round_trips import drop_round_trips
from gqa_compiler.frontend.rewrites.cleanup.plain_sizes import plain_sizes
from gqa_compiler.frontend.rewrites.editing.builder import MIN_OPSET
from gqa_compiler.frontend.rewrites.editing.rewriter import SLOT, Goal, Rewriter, depends_on
from gqa_compiler.frontend.rewrites.products.pack_inputs import pack_inputs
from gqa_compiler.frontend.rewrites.products.pack_projections import pack_projections
from gqa_compiler.frontend.rewrites.products.quantized_products import (
    QUANTIZED_FORMS,
)
from gqa_compiler.frontend.rewrites.rotary_and_norms.fold_rotary import fold_rotary
from gqa_compiler.frontend.rewrites.rotary_and_norms.rotary import ROTARY_OPERATORS
from gqa_compiler.ir.onnx_nodes import GQA, STATEFUL, operator, optional

DEFAULT_OPSET = 21  # for a model that has no standard node yet
_FOREIGN = {*ATTENTION_READERS, *ROTARY_OPERATORS, "TensorScatter"}
_SPELLINGS = {*_FOREIGN, *QUANTIZED_FORMS, *STATEFUL, "ScatterND", "Softmax"}

GraphRewrite = Callable[[Rewriter], None]


class Rewriting:
    """A model that rewrites change in place. It is analysed only if one of them could apply."""

    def __init__(self, model: ir.Model, goal: Goal) -> None:
        self.model, self._notes = model, list[str]()
        self._rewriter: Rewriter | None = None
        spellings = {operator(node) for node in model.graph.all_nodes()} & _SPELLINGS
        unpacked = any(operator(node) == GQA and optional(node, 1) for node in model.graph)
        if not spellings and not unpacked:
            return
        if (opset := model.opset_imports.setdefault("", DEFAULT_OPSET)) < MIN_OPSET:
            self._notes = [
                f"Nothing was rewritten: the model's opset is {opset}, below {MIN_OPSET}"
            ]
            return
        self._rewriter = Rewriter(model, goal)
        self._rewriter.checks.rely_on_sizes = has_attention(self._rewriter)

    def apply(self, *rewrites: GraphRewrite) -> Self:
        for rewrite in rewrites:
            if self._rewriter:
                rewrite(self._rewriter)
        return self

    def report(self) -> list[str]:
        """What was fused, and what was left alone and why."""
        return self._rewriter.report() if self._rewriter else self._notes


def simplify_sizes(rewriter: Rewriter) -> None:
    if rewriter.checks.rely_on_sizes:
        plain_sizes(rewriter)


def settle_sizes(rewriter: Rewriter) -> None:
    """The last rewrite. It lets a cache keep one size, and checks what the others assumed."""
    for node in rewriter.model.graph.all_nodes():
        if node.graph is not rewriter.model.graph and operator(node) in _FOREIGN:
            rewriter.note(node.op_type, node.name or "", "left alone: it is inside a subgraph")
    if not rewriter.checks.rely_on_sizes:
        return
    drop_round_trips(rewriter)
    rewriter.tidy()
    if rewriter.goal.right_padded or not rewriter.goal.stock_runtime:
        allow_fixed_cache(rewriter)
    rewriter.checks.check_declarations()
    if rewriter.goal.stock_runtime:
        _check_before_attention(rewriter)


def rewrite_for_runtime(model: ir.Model, *, right_padded: bool = False) -> list[str]:
    """For `fuse`. ONNX Runtime runs the other spellings itself, and on CPUs refuses Q/K norms."""
    rewrites = fuse_attention, fold_rotary, pack_projections, pack_inputs
    rewriting = Rewriting(model, Goal(stock_runtime=True, right_padded=right_padded))
    return rewriting.apply(simplify_sizes, *rewrites, settle_sizes).report()


def _check_before_attention(rewriter: Rewriter) -> None:
    """Adds the checks' zeros to the lengths, so that no tool prunes them as unused."""
    build, slot = rewriter.build, SLOT["seqlens_k"]
    if results := rewriter.checks.written():
        zero = build.joined("Add", results)
        for node in list(rewriter.model.graph):
            if operator(node) == GQA and not depends_on([zero], set(node.outputs)):
                node.replace_input_with(slot, build.op("Add", optional(node, slot), zero))
        rewriter.tidy()
