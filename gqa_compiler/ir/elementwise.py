"""Defines a tensor by a formula for its elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import relax, s_tir, te
from tvm.ir import Expr, Var

from gqa_compiler.ir.extents import Extent, dtype_of, expression, symbols_in, tensor_type
from gqa_compiler.ir.values import sealed


def rounded(tensor: Expr) -> Expr:
    """A 16-bit tensor whose rounding the graph asks for, so that no pass may skip it."""
    return relax.op.astype(tensor, dtype_of(tensor))


def computed(
    builder: relax.BlockBuilder,
    shape: Sequence[Extent],
    element: Callable[..., Expr],
    *tensors: Expr,
) -> Expr:
    """`element` gets the tensors and then an element's indices.

    Unlike with emit_te, it may use any of the graph's symbolic sizes.
    """
    sources = [te.placeholder(tensor.ty.shape.values, dtype_of(tensor)) for tensor in tensors]

    def value(*index: Expr) -> Expr:
        # A formula that reads no tensor makes values of sizes, and they may outgrow any index.
        return sealed(element(*sources, *index), sizes_too=not tensors)

    result = te.compute([expression(size) for size in shape], value)
    dims = [size for tensor in [*sources, result] for size in tensor.shape]
    bound = {size for size in dims if isinstance(size, Var)} | {axis.var for axis in result.op.axis}
    used = (symbol for part in [*dims, *result.op.body] for symbol in symbols_in(part))
    sizes = list(dict.fromkeys(symbol for symbol in used if symbol not in bound))
    function = s_tir.renew_defs(te.create_prim_func([*sources, *sizes, result], "int64"))
    name = builder.add_func(function.without_attr("global_symbol"), "compute")
    return relax.call_tir(name, (*tensors, *sizes), tensor_type(shape, str(result.dtype)))
