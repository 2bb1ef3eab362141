"""The passes, in order."""

from __future__ import annotations

import functools

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.attention.allow_fixed_cache import allow_fixed_cache
from gqa_compiler.frontend.rewrites.attention.expand_attention import expand_attention
from gqa_compiler.frontend.rewrites.attention.fuse_attention import (
    ATTENTION_READERS,
    fuse_attention,
    has_attention,
)
from gqa_compiler.frontend.rewrites.cleanup.drop_round_trips import drop_round_trips
from gqa_compiler.frontend.rewrites.cleanup.expand_scatter import drop_full_scatters, expand_scatter
from gqa_compiler.frontend.rewrites.cleanup.plain_sizes import plain_sizes
from gqa_compiler.frontend.rewrites.editing.builder import MIN_OPSET
from gqa_compiler.frontend.rewrites.editing.rewriter import SLOT, Goal, Rewriter, depends_on
from gqa_compiler.frontend.rewrites.products.pack_inputs import pack_inputs
from gqa_compiler.frontend.rewrites.products.pack_projections import pack_projections
from gqa_compiler.frontend.rewrites.products.quantized_products import (
    QUANTIZED_FORMS,
    quantized_products,
)
from gqa_compiler.frontend.rewrites.rotary_and_norms.expand_rotary import expand_rotary
from gqa_compiler.frontend.rewrites.rotary_and_norms.fold_norm import fold_norm
from gqa_compiler.frontend.rewrites.rotary_and_norms.fold_rotary import fold_rotary
from gqa_compiler.frontend.rewrites.rotary_and_norms.rotary import ROTARY_OPERATORS
from gqa_compiler.ir.onnx_nodes import GQA, operator, optional

DEFAULT_OPSET = 21  # for a model that has no standard node yet
_FOREIGN = {*ATTENTION_READERS, *ROTARY_OPERATORS, "TensorScatter"}
_SPELLINGS = {*_FOREIGN, *QUANTIZED_FORMS, "ScatterND", "Softmax"}

_FOR_COMPILER = (
    quantized_products,
    fuse_attention,
    fold_rotary,
    fold_norm,
    pack_projections,
    pack_inputs,
    expand_attention,
    expand_rotary,
    expand_scatter,
    drop_full_scatters,
)
# ONNX Runtime runs the other spellings itself, and on CPUs refuses the Q/K norm inputs.
_FOR_RUNTIME = (fuse_attention, fold_rotary, pack_projections, pack_inputs)


def rewrite_for_compiler(model: ir.Model) -> list[str]:
    """Rewrites in place. Returns what was fused, and what was left alone and why."""
    return _rewrite(model, Goal(stock_runtime=False))


def rewrite_for_runtime(model: ir.Model, *, right_padded: bool = False) -> list[str]:
    """The same, but keeps to what ONNX Runtime's CPU kernels run."""
    return _rewrite(model, Goal(stock_runtime=True, right_padded=right_padded))


def _rewrite(model: ir.Model, goal: Goal) -> list[str]:
    spellings = {operator(node) for node in model.graph.all_nodes()} & _SPELLINGS
    unpacked = any(operator(node) == GQA and optional(node, 1) for node in model.graph)
    if not spellings and not unpacked:
        return []
    if (opset := model.opset_imports.get("", MIN_OPSET)) < MIN_OPSET:
        return [f"Nothing was rewritten: the model's opset is {opset}, below {MIN_OPSET}"]
    model.opset_imports.setdefault("", DEFAULT_OPSET)
    rewriter = Rewriter(model, goal)
    checks = rewriter.checks
    checks.rely_on_sizes = has_attention(rewriter)
    if checks.rely_on_sizes:
        plain_sizes(rewriter)
    for rewrite in _FOR_RUNTIME if goal.stock_runtime else _FOR_COMPILER:
        rewrite(rewriter)
    if checks.rely_on_sizes:
        drop_round_trips(rewriter)
        rewriter.tidy()
        if goal.right_padded or not goal.stock_runtime:
            allow_fixed_cache(rewriter)
        checks.check_declarations()
        if goal.stock_runtime:
            _check_before_attention(rewriter)
    for node in model.graph.all_nodes():
        if node.graph is not model.graph and operator(node) in _FOREIGN:
            rewriter.note(node.op_type, node.name or "", "left alone: it is inside a subgraph")
    return rewriter.report()


def _check_before_attention(rewriter: Rewriter) -> None:
    """Adds the checks' zeros to the lengths, so that no tool prunes them as unused."""
    build, slot = rewriter.build, SLOT["seqlens_k"]
    if results := rewriter.checks.written():
        zero = functools.reduce(functools.partial(build.op, "Add"), results)
        for node in list(rewriter.model.graph):
            if operator(node) == GQA and not depends_on([zero], set(node.outputs)):
                node.replace_input_with(slot, build.op("Add", optional(node, slot), zero))
        rewriter.tidy()
