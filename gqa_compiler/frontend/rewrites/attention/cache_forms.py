"""Chooses how a site's keys, values and mask become the operands of GroupQueryAttention."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.masks import BiasExpression, Mask
from gqa_compiler.frontend.rewrites.analysis.terms import Applied, Read, Term, number_in
from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.frontend.rewrites.attention.gqa_node import GqaOperands
from gqa_compiler.frontend.rewrites.attention.site import MASK_WIDTH, Site, scores_shape
from gqa_compiler.frontend.rewrites.editing.rewriter import Rewriter, depends_on
from gqa_compiler.ir.onnx_nodes import made_by, operand
from gqa_compiler.ir.sizes.facts import equals
from gqa_compiler.ir.sizes.polynomial import Dims
from gqa_compiler.ir.sizes.rules import UNBOUNDED

COPIED_CACHE = "a copy of the cache"
KEYS_AS_PAST = "its keys as a past"


def appended(rewriter: Rewriter, site: Site) -> list[ir.Node]:
    """The two Concat nodes that append one row for each query to a past, or none."""
    rows, found = rewriter.tensors.shape(site.query, 4)[2], []
    for whole in (site.key, site.value):
        node = made_by(whole, "Concat")
        if node is None or len(node.inputs) != 2 or node.attributes.get_int("axis") not in (2, -2):
            return []
        if not rewriter.facts.equal([rewriter.tensors.shape(node.inputs[1], 4)[2]], [rows]):
            return []
        found.append(node)
    return found


def has_batched_chunks(rewriter: Rewriter, scores: Dims) -> bool:
    """ONNX Runtime runs these only with query_seqlens, which needs causal=1 and new keys."""
    batch, _, rows, keys = scores
    possible = rewriter.facts.possible(batch - 2, rows - 2, keys - rows - 1)
    return rewriter.goal.stock_runtime and possible


def candidate_forms(rewriter: Rewriter, site: Site, mask: Mask) -> Iterator[GqaOperands]:
    """Every form that is exact and that the runtime accepts, the cheapest first."""
    tensors, build, facts = rewriter.tensors, rewriter.build, rewriter.facts
    scores = scores_shape(rewriter, site.query, site.key)
    batch, _, rows, keys = scores
    whole, total = (site.key, site.value), build.size(keys)
    forms = []
    if joins := appended(rewriter, site):
        past = [original(tensors, operand(join, 0)) for join in joins]
        new = [operand(join, 1) for join in joins]
        forms.append(GqaOperands("a growing cache", site.query, total, new, past, replaces=whole))
    chunks = has_batched_chunks(rewriter, scores)
    if facts.equal([rows], [keys]):
        forms.append(GqaOperands("no cache", site.query, total, new=whole))
    elif facts.proves(keys - rows) and chunks:
        past = [build.cut(part, 2, 0, keys - rows) for part in whole]
        new = [build.cut(part, 2, keys - rows, keys) for part in whole]
        forms.append(GqaOperands(COPIED_CACHE, site.query, total, new, past))
    elif facts.proves(keys - rows):
        forms.append(GqaOperands("a borrowed cache", site.query, total, past=whole))

    for gqa in forms:
        if (
            rewriter.goal.right_padded
            and _owns_cache(site, gqa)
            and _fold_padding(rewriter, gqa, mask, scores)
        ):
            yield gqa
        elif _is_banded(mask) or not chunks:
            _apply_mask(rewriter, gqa, site, mask, must_be_causal=chunks)
            if chunks:
                gqa.query_rows = build.expand(build.size(rows), [batch])
            yield gqa
    yield _behind_blank_keys(rewriter, site, scores)


def _owns_cache(site: Site, gqa: GqaOperands) -> bool:
    """Dropping the pads moves the cache's rows, which another layer would look for by the mask."""
    if not gqa.replaces:
        return not gqa.past
    graph = site.output.graph
    assert graph is not None
    presents = {*gqa.replaces, *site.presents}
    others = [value for value in graph.outputs if value not in presents]
    return not depends_on(others, presents, unless_through={site.output})


def _is_banded(mask: Mask) -> bool:
    """Keys outside the band may be skipped if that changes no output but those at pads."""
    return mask.causal and (not mask.leaks or mask.padding is not None)


def _apply_mask(
    rewriter: Rewriter, gqa: GqaOperands, site: Site, mask: Mask, *, must_be_causal: bool
) -> None:
    build, stock = rewriter.build, rewriter.goal.stock_runtime
    scores = scores_shape(rewriter, site.query, site.key)
    gqa.causal = _is_banded(mask) and (must_be_causal or not (stock and mask.leaks))
    gqa.window = mask.window if gqa.causal else 0
    if gqa.causal and mask.leaks and stock:
        gqa.remarks.append("other values at pads")
    if site.lengths is not None and not gqa.causal and not gqa.new:
        gqa.tokens = build.op("Max", site.lengths, scores[2])  # the rest is hidden anyway
    if site.bias is None or (mask.is_only_band and gqa.causal == mask.causal):
        return
    # Our kernel broadcasts a bias over the rows; ONNX Runtime's needs them all.
    bias = site.bias
    if not stock and mask.expression is not None and gqa.causal == mask.causal:
        bias = _write_expression(rewriter, mask.expression, scores, rewriter.tensors.dtype(bias))
    gqa.bias = build.expand(bias, [1, 1, scores[2] if stock else 1, scores[3]])
    is_padding = not stock and mask.padding is not None
    gqa.remarks.append("a padding bias" if is_padding else "the mask as a bias")


def _write_expression(
    rewriter: Rewriter, expression: BiasExpression, scores: Dims, dtype: ir.DataType
) -> ir.Value:
    tensors, build = rewriter.tensors, rewriter.build

    def write(term: Term, dtype: ir.DataType) -> ir.Value:
        if isinstance(term, Read):
            value, axes = term.tensor, expression.axes[term.tensor]
            for position, axis in enumerate(axes):
                if not rewriter.facts.proves(scores[axis] - tensors.shape(value)[position]):
                    value = build.cut(value, position, 0, scores[axis])
            return build.unsqueeze(value, *(axis for axis in range(4) if axis not in axes))
        if isinstance(term, Applied):
            pairs = zip(term.arguments, term.node.inputs, strict=True)
            inputs = [write(argument, tensors.dtype(value)) for argument, value in pairs]
            attributes = {name: entry.value for name, entry in term.node.attributes.items()}
            return build.op(term.node.op_type, *inputs, **attributes)
        number = number_in(term)
        assert number is not None, "an expression holds no symbolic integer"
        return build.constant(number, dtype)

    return write(expression.term, dtype)


def _fold_padding(rewriter: Rewriter, gqa: GqaOperands, mask: Mask, scores: Dims) -> bool:
    """With the pads on the right, their number says all that the mask does."""
    build, (_, _, rows, keys) = rewriter.build, scores
    if mask.padding is None or not (mask.causal or not gqa.past):
        return False
    flags = build.cast(mask.padding, ir.DataType.INT64)
    width = rewriter.tensors.shape(flags, 2)[1]
    latest = build.cut(flags, 1, width - rows, width) if gqa.past else flags
    _check_right_padding(rewriter, flags, latest)
    tokens = build.along("ReduceSum", flags, 1, keepdims=0)
    # ONNX Runtime refuses an entry that is all pads, so the first new one stands in for a token.
    is_empty = build.op("Less", tokens, 1)
    gqa.tokens = build.op("Where", is_empty, 1, tokens)
    gqa.causal, gqa.window = mask.causal, mask.window
    if rewriter.facts.possible(rows - 2, keys - rows - 1):
        new_tokens = build.along("ReduceSum", latest, 1, keepdims=0)
        gqa.query_rows = build.op("Where", is_empty, 1, new_tokens)
        # ONNX Runtime leaves the rows of the pads unwritten.
        is_token = build.op("Greater", build.unsqueeze(latest, 2), 0)
        gqa.finish = functools.partial(build.zero_unless, is_token)
    gqa.remarks.append("the mask as lengths")
    return True


def _check_right_padding(rewriter: Rewriter, flags: ir.Value, latest: ir.Value) -> None:
    """Tokens may follow the pads of earlier calls, which they overwrite."""
    build = rewriter.build
    is_flag = build.op("Equal", flags, build.op("Mul", flags, flags))
    rewriter.checks.add(build.op("Not", is_flag), "the mask may hold only 0 and 1")
    earlier, later = build.cut(latest, 1, 0, -1), build.cut(latest, 1, 1, UNBOUNDED)
    rewriter.checks.add(build.op("Less", earlier, later), "the mask's pads must be on the right")


def _behind_blank_keys(rewriter: Rewriter, site: Site, scores: Dims) -> GqaOperands:
    """Any attention at all: the keys become a past, and each query appends one hidden blank."""
    tensors, build = rewriter.tensors, rewriter.build
    batch, _, rows, keys = scores
    _, kv_heads, _, size = tensors.shape(site.key, 4)
    dtype = tensors.dtype(site.query)
    blank = build.full([batch, kv_heads, rows, size], 0, dtype)
    bias_rows = rows if rewriter.goal.stock_runtime else 1
    bias = build.expand(site.bias or build.constant(0, dtype), [1, 1, bias_rows, keys])
    hidden = build.full([*tensors.shape(bias, 4)[:3], rows], -math.inf, dtype)
    return GqaOperands(
        KEYS_AS_PAST,
        site.query,
        build.size(keys + rows),
        new=(blank, blank),
        past=(site.key, site.value),
        query_rows=build.expand(build.size(rows), [batch]) if rewriter.goal.stock_runtime else None,
        bias=build.op("Concat", bias, hidden, axis=3),
        remarks=["the mask as a bias"] if site.bias else [],
    )


def believe_declared_rows(rewriter: Rewriter, site: Site, presents: Sequence[ir.Value]) -> None:
    """A present that is declared as long as the mask tells us that the mask is past + new wide."""
    tensors = rewriter.tensors
    keys = tensors.shape(site.key, 4)[2]
    for present in presents:
        if present.is_graph_output() and len(present.shape or ()) == 4:
            declared = tensors.declared(present, 2)
            # A careless export may give the present the past's name, or a constant.
            is_new = declared.symbols and declared.symbols.isdisjoint(keys.symbols)
            holders = tensors.axes_of_size(declared)
            # The keys may be only a part of a cache input whose rows have that name.
            is_capacity = any(
                value.is_graph_input() and (len(tensors.shape(value)), axis) == (4, 2)
                for value, axis in holders
            )
            if (
                is_new
                and holders
                and not is_capacity
                and rewriter.facts.possible(*equals(declared, keys))
            ):
                rewriter.facts.require_equal(declared, keys, MASK_WIDTH)
