"""GatherElements, GatherND and OneHot. As with Gather, reading out of range stops the run."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.converters.gather import checked_indices
from gqa_compiler.frontend.converters.standard import cast
from gqa_compiler.ir.extents import expression, shape_of
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import GqaError


@converts("GatherElements")
def _gather_elements(context: Context, node: ir.Node) -> Value:
    data, indices = context.tensor(node, 0), context.tensor(node, 1)
    held, wanted = shape_of(data), shape_of(indices)
    if len(held) != len(wanted):
        raise GqaError(f"the indices have rank {len(wanted)}, not {len(held)}")
    axis = axis_of(node.attributes.get_int("axis", 0), len(held))
    for other, (size, count) in enumerate(zip(held, wanted, strict=True)):
        if other != axis:
            message = "the indices have size {} on an axis where the data have {}"
            context.require_at_most(count, size, message)

    def element(source: te.Tensor, picks: te.Tensor, *index: Expr) -> Expr:
        return source(*index[:axis], picks(*index), *index[axis + 1 :])

    return context.compute(wanted, element, data, checked_indices(context, indices, held[axis]))


@converts("GatherND")
def _gather_nd(context: Context, node: ir.Node) -> Value:
    data, indices = context.tensor(node, 0), context.tensor(node, 1)
    held, (*outer, depth) = shape_of(data), shape_of(indices)
    shared = node.attributes.get_int("batch_dims", 0)
    if not (
        0 <= shared <= len(outer) and isinstance(depth, int) and 0 < depth <= len(held) - shared
    ):
        raise GqaError("the last axis of the indices must be static, and fit the data's rank")
    for count, size in zip(outer[:shared], held, strict=False):
        context.require_equal(count, size, "the indices have a batch of {}, not {}")

    def coordinate(k: int) -> Expr:
        column = context.compute(outer, lambda source, *index: source(*index, k), indices)
        return checked_indices(context, column, held[shared + k])

    def element(source: te.Tensor, *others: Expr) -> Expr:
        columns, index = others[:depth], others[depth:]
        picked = (column(*index[: len(outer)]) for column in columns)
        return source(*index[:shared], *picked, *index[len(outer) :])

    shape = [*outer, *held[shared + depth :]]
    return context.compute(shape, element, data, *map(coordinate, range(depth)))


@converts("OneHot")
def _one_hot(context: Context, node: ir.Node) -> Value:
    indices, given = cast(context, context.tensor(node, 0), "int64"), context.value(node, 1)
    values = context.conform(context.tensor(node, 2), [2], "values")
    if isinstance(given, np.ndarray):
        depths = list(map(int, given.flat))
    else:
        depths = context.extents(context.sizes_in(node, 1, "its depth"))
    if len(depths) != 1:
        raise GqaError("its depth must be one number")
    depth, shape = depths[0], shape_of(indices)
    context.require_at_most(1, depth, "its depth must be at least {}, not {}")
    axis = axis_of(node.attributes.get_int("axis", -1), len(shape) + 1)

    def element(picks: te.Tensor, pair: te.Tensor, *index: Expr) -> Expr:
        pick, place = picks(*index[:axis], *index[axis + 1 :]), index[axis]
        is_hot = tirx.any(tirx.EQ(pick, place), tirx.EQ(pick, place - expression(depth)))
        return tirx.Select(is_hot, pair(1), pair(0))

    return context.compute([*shape[:axis], depth, *shape[axis:]], element, indices, values)
