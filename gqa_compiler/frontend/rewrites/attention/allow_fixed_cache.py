"""Takes the number of past tokens from the mask's width rather than from the cache's rows.

The new form also runs in place on a cache with spare rows. A compiled run that is not in place is
checked for having none. For ONNX Runtime, which cannot tell, that is part of the user's promise.
"""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.editing.rewriter import SLOT, Rewriter
from gqa_compiler.ir.onnx_nodes import operand, operator
from gqa_compiler.ir.sizes.facts import symbols_of

_SHORT_MASK = "the mask covers {} past tokens, but the past has {} rows. Spare rows need inplace"


def allow_fixed_cache(rewriter: Rewriter) -> None:
    tensors, build, facts = rewriter.tensors, rewriter.build, rewriter.facts
    masks = {node: mask for node, mask in rewriter.padding_masks.items() if node.graph is not None}
    nodes = list(masks)
    pasts = {operand(node, SLOT[name]) for node in nodes for name in ("past_key", "past_value")}
    sizes = {
        (
            tensors.shape(node.inputs[SLOT["past_key"]], 4)[2],
            tensors.shape(node.inputs[0], 3)[1],
            tensors.shape(mask, 2)[1],
        )
        for node, mask in masks.items()
    }
    if len(sizes) != 1:
        return
    past_rows, rows, width = sizes.pop()
    holders = {value for value, _ in tensors.axes_of_size(past_rows) if value.is_graph_input()}
    if holders != pasts or not facts.proves(width - past_rows - rows):
        return
    if any(present.uses() for node in nodes for present in node.outputs[1:]):
        return
    capacity = build.size(past_rows)
    if not all(_ignores_rows(rewriter, past, set(nodes), capacity) for past in pasts):
        return
    uses = list(capacity.uses())
    tokens: ir.Value = build.size(width - rows)
    if not facts.equal([width], [past_rows + rows]):
        tokens = build.op("Min", tokens, capacity)  # the original ignores surplus columns
    for user, position in uses:
        user.replace_input_with(position, tokens)
    if not rewriter.goal.stock_runtime:
        is_short = build.op("Less", tokens, capacity)
        rewriter.checks.add(is_short, _SHORT_MASK, width - rows, past_rows, when_copying=True)
    rewriter.tidy()
    for node in nodes:
        rewriter.note(node.op_type, node.name or "", "also runs on a fixed cache")


def _ignores_rows(
    rewriter: Rewriter, past: ir.Value, attention: set[ir.Node], capacity: ir.Value
) -> bool:
    """Only attention sees the rows of this cache, and only `capacity` counts them."""
    tensors = rewriter.tensors
    readers, rows = set(past.consumers()) - attention, tensors.shape(past)[2].symbols
    rows |= tensors.facts.meanings.keys()  # any unknown may be derived from them
    if any(operator(node) != "Shape" or node.outputs[0].is_graph_output() for node in readers):
        return False
    derived = {user.outputs[0] for node in readers for user in node.outputs[0].consumers()}
    return all(
        (sizes := tensors.contents(value)) is not None and symbols_of(sizes.flat).isdisjoint(rows)
        for value in derived - {capacity}
    )
