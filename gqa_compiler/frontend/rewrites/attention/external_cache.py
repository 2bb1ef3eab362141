"""Causal attention over a cache of fixed size, whose filled rows `nonpad_kv_seqlen` counts."""

from __future__ import annotations

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.attention.cache_forms import COPIED_CACHE
from gqa_compiler.frontend.rewrites.attention.gqa_node import GqaOperands
from gqa_compiler.frontend.rewrites.attention.site import Site, scores_shape
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter
from gqa_compiler.ir.onnx_nodes import made_by, operand, optional
from gqa_compiler.ir.sizes.polynomial import ZERO, Dims


def scattering_form(
    rewriter: Rewriter, site: Site, lengths: ir.Value, window: int
) -> GqaOperands | None:
    """Takes over both TensorScatter nodes, if they write the last rows below `lengths`.

    It needs the user's promise: the operator clears the unused rows that TensorScatter keeps.
    """
    tensors, build = rewriter.tensors, rewriter.build
    batch, _, rows, capacity = scores_shape(rewriter, site.query, site.key)
    scatters = [node for v in (site.key, site.value) if (node := made_by(v, "TensorScatter"))]

    def writes_last_rows(node: ir.Node) -> bool:
        starts = optional(node, 2)

        def check(case: Case, index: Dims) -> bool:
            evaluator = Evaluator(tensors, case, integers_as_unknowns=True)
            start = ZERO if starts is None else evaluator.integer(starts, index)
            return case.equal([start + rows], [evaluator.integer(lengths, index)])

        return (
            node.attributes.get_string("mode", "linear") == "linear"
            and node.attributes.get_int("axis", -2) in (2, -2)
            and rewriter.facts.equal([tensors.shape(node.inputs[1], 4)[2]], [rows])
            and (
                (starts is not None and starts.is_graph_input())
                or holds_at_every_index(rewriter.facts, (batch,), check)
            )
        )

    if len(scatters) < 2 or not all(map(writes_last_rows, scatters)):
        return None
    for starts in (value for node in scatters if (value := optional(node, 2)) is not None):
        differs = build.op("Not", build.op("Equal", build.op("Add", starts, rows), lengths))
        rewriter.checks.add(differs, "nonpad_kv_seqlen must be write_indices plus the new rows")
    return GqaOperands(
        "a fixed cache",
        site.query,
        build.size(capacity),
        new=[operand(node, 1) for node in scatters],
        past=[operand(node, 0) for node in scatters],
        replaces=(site.key, site.value),
        tokens=lengths,
        query_rows=build.expand(build.size(rows), [batch]),
        window=window,
    )


def borrowing_form(rewriter: Rewriter, site: Site, lengths: ir.Value, window: int) -> GqaOperands:
    """Reads the cache as it is.

    With fewer keys than queries, Attention gives the keys to the last queries and the operator
    to the first. So the queries move up by the difference, and the results move back.
    """
    build = rewriter.build
    _, _, rows, capacity = scores_shape(rewriter, site.query, site.key)
    surplus = build.unsqueeze(build.op("Max", build.op("Sub", rows, lengths), 0), 1)
    ahead = build.op("Min", build.op("Add", build.count(rows), surplus), rows - 1)
    behind = build.op("Sub", build.count(rows), surplus)
    tokens = build.op("Max", lengths, 1)

    def finish(output: ir.Value) -> ir.Value:
        moved = build.take_rows(output, build.op("Max", behind, 0), axis=1)
        return build.zero_unless(build.unsqueeze(build.op("Greater", behind, -1), 2), moved)

    gqa = GqaOperands(
        "a borrowed cache",
        build.take_rows(site.query, ahead, axis=2),
        build.size(capacity),
        past=(site.key, site.value),
        tokens=tokens,
        window=window,
        finish=finish,
    )
    if rewriter.goal.stock_runtime and rewriter.facts.possible(rows - 2):
        # ONNX Runtime lends a cache only to one full chunk. So the last rows are written again.
        gqa.form, gqa.query_rows = COPIED_CACHE, build.op("Min", tokens, rows)
        first = build.unsqueeze(build.op("Sub", tokens, gqa.query_rows), 1)
        last_rows = build.op("Add", first, build.count(rows))
        gqa.new = [build.take_rows(part, last_rows, axis=2) for part in gqa.past]
    return gqa
