"""Operators that only move data: which input element lands at a given output index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case, holds_at_every_index
from gqa_compiler.ir.onnx_nodes import operand, operator, optional
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly
from gqa_compiler.ir.sizes.rules import axis_of, slice_strides, split_strides, with_size
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

Place = tuple[ir.Value, Dims]


class IndexReader(Protocol):
    """Evaluates the indices of a Gather or a Scatter."""

    tensors: Tensors
    case: Case

    def in_case(self, case: Case) -> IndexReader: ...
    def integer(self, value: ir.Value, index: Dims) -> Poly: ...


Move = Callable[[IndexReader, ir.Node, ir.Value, Dims], Place]


def broadcast_index(case: Case, shape: Dims, result: Dims, index: Dims) -> Dims:
    """The index into a tensor of `shape` that is broadcast to `result`."""
    skipped = len(result) - len(shape)
    if skipped < 0:
        raise Unproven("a tensor has too many axes to be broadcast")
    return tuple(
        at if size != ONE and (case.equal([size], [full]) or case.holds(size - 2)) else ZERO
        for size, full, at in zip(shape, result[skipped:], index[skipped:], strict=True)
    )


def reshaped_index(case: Case, shape: Dims, result: Dims, index: Dims) -> Dims:
    """The index into a tensor of `shape` that is reshaped to `result`."""
    axes = [axis for axis, size in enumerate(shape) if size != ONE]
    given = [(size, at) for size, at in zip(result, index, strict=True) if size != ONE]
    found = [ZERO] * len(shape)
    for end in (0, -1):
        while axes and given and case.equal([shape[axes[end]]], [given[end][0]]):
            found[axes.pop(end)] = given.pop(end)[1]
    offset = ZERO
    for size, at in given:
        offset = offset * size + at
    for axis in reversed(axes[1:]):
        offset, found[axis] = case.divmod(offset, shape[axis])
    if axes:
        found[axes[0]] = offset
    return tuple(found)


def _same(_: IndexReader, node: ir.Node, __: ir.Value, index: Dims) -> Place:
    return operand(node, 0), index


def _reshape(state: IndexReader, node: ir.Node, result: ir.Value, index: Dims) -> Place:
    source, shape = operand(node, 0), state.tensors.shape
    return source, reshaped_index(state.case, shape(source), shape(result), index)


def _expand(state: IndexReader, node: ir.Node, result: ir.Value, index: Dims) -> Place:
    source, shape = operand(node, 0), state.tensors.shape
    return source, broadcast_index(state.case, shape(source), shape(result), index)


def _transpose(_: IndexReader, node: ir.Node, __: ir.Value, index: Dims) -> Place:
    order = list(node.attributes.get_ints("perm", range(len(index))[::-1]))
    if sorted(order) != list(range(len(index))):
        raise Unproven("a Transpose is invalid")
    return operand(node, 0), tuple(index[order.index(axis)] for axis in range(len(index)))


def _tile(state: IndexReader, node: ir.Node, _: ir.Value, index: Dims) -> Place:
    source = operand(node, 0)
    pairs = zip(index, state.tensors.shape(source, len(index)), strict=True)
    return source, tuple(state.case.divmod(at, size)[1] for at, size in pairs)


def _slice(state: IndexReader, node: ir.Node, result: ir.Value, index: Dims) -> Place:
    if node.op_type == "Split":
        strides = split_strides(state.tensors, node)[result.index() or 0]
    else:
        strides = slice_strides(state.tensors, node)
    moved = (start + at * step for at, (start, _, step) in zip(index, strides, strict=True))
    return operand(node, 0), tuple(moved)


def _concat(state: IndexReader, node: ir.Node, _: ir.Value, index: Dims) -> Place:
    axis = axis_of(node.attributes.get_int("axis", 0), len(index))
    at, part = index[axis], 0
    while part < len(node.inputs) - 1:
        size = state.tensors.shape(node.inputs[part], len(index))[axis]
        if state.case.holds(size - 1 - at):
            break
        at, part = at - size, part + 1
    return operand(node, part), with_size(index, axis, at)


def _wrapped(case: Case, at: Poly, size: Poly) -> Poly:
    return at if case.holds(at) else at + size


def _gather(state: IndexReader, node: ir.Node, _: ir.Value, index: Dims) -> Place:
    source, indices = operand(node, 0), operand(node, 1)
    shape = state.tensors.shape(source)
    axis = axis_of(node.attributes.get_int("axis", 0), len(shape))
    end = axis + len(state.tensors.shape(indices, len(index) - len(shape) + 1))
    at = _wrapped(state.case, state.integer(indices, index[axis:end]), shape[axis])
    return source, (*index[:axis], at, *index[end:])


def _gather_nd(state: IndexReader, node: ir.Node, _: ir.Value, index: Dims) -> Place:
    source, indices = operand(node, 0), operand(node, 1)
    *outer, depth = state.tensors.shape(indices) or (ZERO,)
    if node.attributes.get_int("batch_dims", 0) or not depth.constant:
        raise Unproven("a GatherND is batched")
    leading = (
        _wrapped(state.case, state.integer(indices, (*index[: len(outer)], Poly.of(k))), size)
        for k, size in enumerate(state.tensors.shape(source)[: depth.constant])
    )
    return source, (*leading, *index[len(outer) :])


def _scatter_nd(state: IndexReader, node: ir.Node, result: ir.Value, index: Dims) -> Place:
    """Only the form that overwrites everything, as PyTorch exports `x[:, :n] = y`."""
    tensors, indices, updates = state.tensors, operand(node, 1), operand(node, 2)
    shape = tensors.shape(result)

    def in_place(case: Case, at: Dims) -> bool:
        inner = state.in_case(case)
        return case.equal([inner.integer(indices, (*at, Poly.of(k))) for k in range(len(at))], at)

    def is_identity() -> bool:
        if (table := tensors.array(indices)) is None:
            return holds_at_every_index(tensors.facts, shape, in_place)
        return np.array_equal(np.moveaxis(table, -1, 0), np.indices(table.shape[:-1]))

    if not (
        node.attributes.get_string("reduction", "none") == "none"
        and tensors.facts.equal(tensors.shape(updates), shape)
        and tensors.facts.equal(tensors.shape(indices), (*shape, Poly.of(len(shape))))
        and is_identity()
    ):
        raise Unproven("a ScatterND writes only part of a tensor")
    return updates, index


_MOVES: dict[str, Move] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Identity": _same,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}


def move_of(tensors: Tensors, node: ir.Node) -> Move | None:
    if node in tensors.malformed or optional(node, 0) is None:
        return None
    if operator(node) in ("Cast", "CastLike"):
        before, after = (tensors.known(v)[0] for v in (operand(node, 0), node.outputs[0]))
        return _same if before is not None and before == after else None
    return _MOVES.get(operator(node))
