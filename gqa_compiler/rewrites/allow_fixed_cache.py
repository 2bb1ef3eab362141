"""Takes the number of past tokens from the mask's width rather than from the cache's rows.

The two agree on every input that the original accepts. The new form also runs in place on a
cache with spare rows.
"""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.rewrites.analysis.nodes import operand, operator
from gqa_compiler.rewrites.call import SLOT
from gqa_compiler.rewrites.rewriter import Rewriter


def allow_fixed_cache(rewriter: Rewriter) -> None:
    tensors, build, facts = rewriter.tensors, rewriter.build, rewriter.facts
    nodes = [
        node for present in rewriter.padding_masks if (node := present.producer()) and node.graph
    ]
    pasts = {operand(node, SLOT[name]) for node in nodes for name in ("past_key", "past_value")}
    sizes = {
        (tensors.shape(past, 4)[2], tensors.shape(node.inputs[0], 3)[1], tensors.shape(mask, 2)[1])
        for node in nodes
        for past, mask in [(node.inputs[SLOT["past_key"]], rewriter.padding_masks[node.outputs[1]])]
    }
    if len(sizes) != 1:
        return
    (past_rows, rows, width) = sizes.pop()
    holders = {value for value, _ in tensors.axes_of_size(past_rows) if value.is_graph_input()}
    if holders != pasts or not facts.proves(width - past_rows - rows):
        return
    if any(present.uses() for node in nodes for present in node.outputs[1:]):
        return
    capacity = build.size(past_rows)
    # Nothing else may see the spare rows, or count them.
    readers = {user for past in pasts for user in past.consumers()} - {*nodes}
    counters = {user for node in readers for user in node.outputs[0].consumers()}
    if any(operator(node) != "Shape" for node in readers) or any(
        node.outputs[0] is not capacity
        and (contents := tensors.vector(node.outputs[0])) != ()
        and (contents is None or any(size.symbols & past_rows.symbols for size in contents))
        for node in counters
    ):
        return
    uses = list(capacity.uses())
    tokens: ir.Value = build.size(width - rows)
    if not facts.equal([width], [past_rows + rows]):
        tokens = build.op("Min", tokens, capacity)  # the original ignores surplus columns
    for user, position in uses:
        user.replace_input_with(position, tokens)
    rewriter.tidy()
    for node in nodes:
        rewriter.note(node.op_type, node.name or "", "also runs on a fixed cache")
