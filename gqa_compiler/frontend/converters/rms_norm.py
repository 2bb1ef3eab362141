"""The three spellings of RMS normalisation."""

from __future__ import annotations

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr

from gqa_compiler.frontend.conversion.context import Context, Value
from gqa_compiler.frontend.conversion.nodes import MICROSOFT, wired
from gqa_compiler.frontend.conversion.registry import converts, takes
from gqa_compiler.frontend.converters.reshaping import broadcast_shape, expanded
from gqa_compiler.ir.extents import dtype_of, product, shape_of
from gqa_compiler.ir.onnx_nodes import is_used
from gqa_compiler.ir.ops.rms_norm import RmsNorm
from gqa_compiler.ir.sizes.rules import axis_of
from gqa_compiler.support.dtypes import FLOAT_TYPES
from gqa_compiler.support.errors import GqaError

_SUM_OUTPUT = 3
_FLOAT, _INT = ir.AttributeType.FLOAT, ir.AttributeType.INT
_check_simplified = takes(2, required=2, epsilon=_FLOAT, axis=_INT, stash_type=_INT)
_check_skip = takes(4, required=3, outputs=[0, _SUM_OUTPUT], epsilon=_FLOAT)


@converts("RMSNormalization")
@converts("SimplifiedLayerNormalization", check=_check_simplified)
def _rms_norm(context: Context, node: ir.Node) -> Value:
    if node.attributes.get_int("stash_type", 1) != ir.DataType.FLOAT:
        raise GqaError("only stash_type=1 (float32) is supported")
    data, weight = context.tensor(node, 0), context.tensor(node, 1)
    shape = shape_of(data)
    axis = axis_of(node.attributes.get_int("axis", -1), len(shape))
    inner = broadcast_shape(context, shape[axis:], shape_of(weight))
    data = context.conform(data, [*shape[:axis], *inner], "the input")
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return _emit(context, [data], expanded(context, weight, inner), epsilon, keeps_sum=False)


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT, check=_check_skip)
def _skip_rms_norm(context: Context, node: ir.Node) -> list[Value | None]:
    data, skip, weight, bias = (context.tensor(node, i) for i in range(4))
    shape = [*shape_of(data)[:-1], *shape_of(weight)]
    addends = [context.conform(data, shape, "the input")]
    skip = expanded(context, skip, broadcast_shape(context, shape, shape_of(skip)))
    addends.append(context.conform(skip, shape, "skip"))
    if bias is not None:
        addends.append(context.conform(bias, shape[-1:], "the bias"))
    keeps_sum = is_used(wired(node.outputs, _SUM_OUTPUT))
    result = _emit(context, addends, weight, node.attributes.get_float("epsilon", 1e-12), keeps_sum)
    if not keeps_sum:
        return [result]
    return [relax.TupleGetItem(result, 0), None, None, relax.TupleGetItem(result, 1)]


def _emit(
    context: Context, addends: list[Expr], weight: Expr, epsilon: float, keeps_sum: bool
) -> Expr:
    shape, dtype, width = shape_of(addends[0]), dtype_of(addends[0]), product(shape_of(weight))
    if not isinstance(width, int):
        raise GqaError("the normalised width must be static")
    types = sorted({dtype_of(tensor) for tensor in [*addends, weight]})
    if not set(types) <= set(FLOAT_TYPES) or any(dtype_of(x) != dtype for x in addends):
        raise GqaError(f"inputs of {' and '.join(types)} are not supported")
    skip, bias = len(addends) > 1, len(addends) > 2
    # Without a skip, the schemas give the output the weight's type.
    output_dtype = dtype if skip else dtype_of(weight)
    op = RmsNorm(width, epsilon, dtype, dtype_of(weight), output_dtype, skip, bias, keeps_sum)
    rows = [*shape[: len(shape) - len(shape_of(weight))], width]
    result = context.emit(op(context.view(addends[0], rows), *addends[1:], weight))
    return result if keeps_sum else context.view(result, shape)
