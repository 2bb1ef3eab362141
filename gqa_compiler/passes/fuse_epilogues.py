"""Folds the elementwise work after a Linear into it: bias, activation, gate, softcap, residual."""

from __future__ import annotations

from dataclasses import replace

from tvm import IRModule, ir
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.program import Program
from gqa_compiler.ir.shapes import dtype_of, product, provably_equal, same_shape, shape_of
from gqa_compiler.support.dtypes import FLOAT_TYPES

_FUNCTIONS = {
    "relax.add": "add",
    "relax.subtract": "subtract",
    "relax.multiply": "multiply",
    "relax.divide": "divide",
    "relax.sigmoid": "sigmoid",
    "relax.tanh": "tanh",
    "relax.nn.relu": "relu",
    "relax.nn.gelu": "gelu",
    "relax.nn.gelu_tanh": "gelu_tanh",
    "relax.astype": "cast",
}
_MOST_PRODUCTS = 2  # gate and up
_MOST_NODES = 16


def fuse_epilogues(program: Program) -> IRModule:
    flow = Dataflow(program.module)
    order = {variable: i for i, variable in enumerate(flow.values)}
    fused: dict[Var, Expr] = {}
    absorbed: set[Var] = set()
    for root in reversed(flow.values):
        if root not in absorbed and _is_elementwise(flow, root, root):
            region, products = _region(flow, order, root)
            if products:
                fused[root] = _fused_call(flow, root, region, products)
                absorbed |= region
    return flow.rewritten(lambda variable, _: fused.get(variable))


def _is_elementwise(flow: Dataflow, variable: Var, root: Var) -> bool:
    value = flow.values[variable]
    if ops.operator_name(value) not in _FUNCTIONS:
        return False
    shape = shape_of(root)
    floats = all(dtype_of(tensor) in FLOAT_TYPES for tensor in [variable, *value.args])
    if not floats or not shape or not same_shape(shape_of(variable), shape):
        return False
    # A cast inside the formula would have to round; the last one is just the store.
    if ops.operator_name(value) == "relax.astype" and not variable.same_as(root):
        return False
    return all(
        _is_scalar(x) or _is_row(x, root) or same_shape(shape_of(x), shape) for x in value.args
    )


def _is_scalar(tensor: Expr) -> bool:
    return isinstance(tensor, ir.GenericConst) and product(shape_of(tensor)) == 1


def _is_row(tensor: Expr, root: Var) -> bool:
    shape, width = shape_of(tensor), shape_of(root)[-1]
    return (
        bool(shape) and provably_equal(shape[-1], width) and provably_equal(product(shape), width)
    )


def _region(flow: Dataflow, order: dict[Var, int], root: Var) -> tuple[set[Var], list[Var]]:
    """The nodes that only feed the root, and among them the products of one input."""
    region: set[Var] = set()
    products: list[Var] = []
    candidates = {root}
    while candidates and len(region) < _MOST_NODES:
        variable = max(candidates, key=order.__getitem__)
        candidates.remove(variable)
        if region and not flow.users[variable] <= region:
            continue
        if _is_elementwise(flow, variable, root):
            region.add(variable)
            candidates |= {x for x in flow.values[variable].args if x in order}
        elif isinstance(flow.op(variable), ops.Product) and len(products) < _MOST_PRODUCTS:
            first = [*products, variable][0]
            x, other_x = (ops.arguments_of(flow.values[p])[0] for p in (variable, first))
            alike = x.same_as(other_x) and flow.op(variable) == flow.op(first)
            if alike and same_shape(shape_of(variable), shape_of(root)):
                products.append(variable)
    return region, products


def _as_stored(flow: Dataflow, tensor: Expr) -> Expr:
    """A kernel widens its operands itself."""
    value = flow.values.get(tensor)
    if value is None or ops.operator_name(value) != "relax.astype":
        return tensor
    is_widening = dtype_of(tensor) == "float32" and dtype_of(value.args[0]) in FLOAT_TYPES
    return value.args[0] if is_widening else tensor


def _fused_call(flow: Dataflow, root: Var, region: set[Var], products: list[Var]) -> Expr:
    product_index = {variable: i for i, variable in enumerate(products)}
    operands: dict[Expr, int] = {}

    def formula(tensor: Expr) -> ops.Formula:
        if tensor in product_index:
            return ("product", product_index[tensor])
        if tensor in region:
            value = flow.values[tensor]
            return (_FUNCTIONS[str(value.op.name)], *map(formula, value.args))
        if _is_scalar(tensor):
            # As text, because 0.0 equals -0.0, and equal formulas share a kernel.
            return ("constant", repr(float(tensor.value.numpy().item())))
        return ("operand", operands.setdefault(_as_stored(flow, tensor), len(operands)))

    linear, whole = flow.op(products[0]), formula(root)
    assert isinstance(linear, ops.Linear | ops.QuantizedLinear)
    kinds = tuple((dtype_of(x), not _is_row(x, root)) for x in operands)
    op = replace(
        linear, output_dtype=dtype_of(root), products=len(products), formula=whole, operands=kinds
    )
    x, _, rows = ops.arguments_of(flow.values[products[0]])
    weights = [ops.arguments_of(flow.values[variable])[1] for variable in products]
    return ops.call(op, [x, *weights, *operands, rows], root.ty)
