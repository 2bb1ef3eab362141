"""Rotary embedding, one channel at a time. A channel is an int or an expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.lengths import BatchEntry, Sizes, TokenHead
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.support.faults import Fault

Channel: TypeAlias = Expr | int


def table_column(spec: AttentionSpec, channel: Channel) -> Channel:
    return channel // 2 if spec.interleaved else channel % (spec.rotary_size // 2)


def sign(spec: AttentionSpec, channel: Channel) -> Channel:
    """-1 for the first channel of a pair and 1 for the second."""
    return 2 * (channel % 2 if spec.interleaved else channel // (spec.rotary_size // 2)) - 1


def partner(spec: AttentionSpec, channel: Channel) -> Channel:
    return channel - sign(spec, channel) * (1 if spec.interleaved else spec.rotary_size // 2)


def rotate(own: Expr, other: Expr, direction: Expr, cos: Expr, sin: Expr) -> Expr:
    """The channel's new value, from its own, its partner's and its sign."""
    return own * cos + other * (direction * sin)


def _counts_from_first_id(spec: AttentionSpec, sizes: Sizes) -> Expr:
    if spec.positions == "exact" or spec.query_lengths:
        return tirx.const(False)
    return tirx.EQ(sizes["total"], sizes["sequence"])


def table_row(
    spec: AttentionSpec, sizes: Sizes, position_id: Callable[[Expr], Expr], new: TokenHead
) -> Expr:
    """position_id reads an element of the flattened position_ids."""
    if spec.positions == "implicit":
        return new.position
    counted, token = _counts_from_first_id(spec, sizes), new.real_token.astype("int64")
    element = new.entry.index % sizes["position_batch"] * sizes["position_columns"] + token
    given = position_id(tirx.Select(counted, element * 0, element))
    return given + tirx.Select(counted, token, token * 0)


def shape_faults(spec: AttentionSpec, sizes: Sizes) -> list[Fault]:
    if spec.positions == "implicit":
        return []
    rows, columns = sizes["position_batch"], sizes["position_columns"]
    misfit = tirx.any(tirx.all(rows != 1, rows != sizes["batch"]), columns != sizes["sequence"])
    wrong = tirx.Select(_counts_from_first_id(spec, sizes), rows * columns < 1, misfit)
    message = "position_ids has shape ({}, {}), not ({}, {})"
    return [Fault(wrong, message, (rows, columns, sizes["batch"], sizes["sequence"]))]


def row_fault(sizes: Sizes, entry: BatchEntry, row: Expr) -> Fault:
    return Fault(
        tirx.any(row < 0, row >= sizes["table_rows"]),
        "position {} of batch entry {} is outside the rotary tables, which have {} rows",
        (row, entry.index, sizes["table_rows"]),
    )
