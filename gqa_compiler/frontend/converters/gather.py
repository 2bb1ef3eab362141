"""Gather. TVM's own would read outside the tensor for a bad index, such as a bad token id."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from tvm import te
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.ir.extents import Extent, dtype_of, shape_of
from gqa_compiler.ir.ops.input_checks import CheckIndices
from gqa_compiler.ir.ops.lookup import Lookup
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.errors import GqaError


def index_type(indices: Expr) -> str:
    if (dtype := dtype_of(indices)) not in ("int32", "int64"):
        raise GqaError(f"the indices are {dtype}, not int32 or int64")
    return dtype


def checked_indices(context: Context, indices: Expr, size: Extent) -> Expr:
    """Indices into an axis of this size, as int64 from 0 up. Others stop the run."""
    return context.emit(CheckIndices(index_type(indices))(indices, size))


@converts("Gather")
def _gather(context: Context, node: ir.Node) -> Value:
    table, data, indices = context.value(node, 0), context.tensor(node, 0), context.tensor(node, 1)
    shape = shape_of(data)
    axis = axis_of(node.attributes.get_int("axis", 0), len(shape))
    if isinstance(table, np.ndarray) and table.ndim == 2 and axis == 0:
        rows, width = table.shape
        return Lookup(rows, width, dtype_of(data), index_type(indices))(data, indices)
    return gathered(context, data, indices, axis)


def gathered(context: Context, data: Expr, indices: Expr, axis: int) -> Expr:
    shape = shape_of(data)
    end = axis + len(shape_of(indices))

    def element(source: te.Tensor, picks: te.Tensor, *index: Expr) -> Expr:
        return source(*index[:axis], picks(*index[axis:end]), *index[end:])

    result = [*shape[:axis], *shape_of(indices), *shape[axis + 1 :]]
    return context.compute(result, element, data, checked_indices(context, indices, shape[axis]))
