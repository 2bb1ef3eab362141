"""Follows shape arithmetic symbolically, so that every tensor's shape is known before a run."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from tvm import tirx

from gqa_compiler.frontend.conversion.context import INLINE_ELEMENTS, Context, Sizes, Value
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.nodes import wired
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.ir.shapes import Size, dtype_of, expression, shape_of, signed_symbol, simplified
from gqa_compiler.support.errors import GqaError

Elements = NDArray[np.object_]

_SIZE_TYPES = ("int64", "int32", "bool")
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": tirx.truncdiv,
    "Neg": operator.neg,
    "Not": lambda flag: 1 - flag,
    "And": operator.mul,
    "Or": tirx.max,
    "Max": lambda *sizes: functools.reduce(tirx.max, sizes),
    "Min": lambda *sizes: functools.reduce(tirx.min, sizes),
    "Where": lambda condition, a, b: tirx.Select(tirx.NE(condition, expression(0)), a, b),
}
_COMPARISONS = {
    "Equal": tirx.EQ,
    "Less": tirx.LT,
    "LessOrEqual": tirx.LE,
    "Greater": tirx.GT,
    "GreaterOrEqual": tirx.GE,
}


def as_sizes(elements: Any, dtype: str = "int64") -> Value:
    """A plain constant if no element is symbolic."""
    array = _mapped(simplified, _boxed(elements))
    return (
        array.astype(dtype) if all(isinstance(n, int) for n in array.flat) else Sizes(array, dtype)
    )


def _boxed(elements: Any) -> Elements:
    """NumPy would try to index an expression, so each one is put in place by hand."""
    if isinstance(elements, np.ndarray):
        return elements.astype(object)
    array = np.empty((len(elements),) if isinstance(elements, list) else (), object)
    for at in np.ndindex(array.shape):
        array[at] = elements[at[0]] if at else elements
    return array


def _mapped(function: Callable[..., Size], *arrays: Elements) -> Elements:
    arrays = tuple(np.broadcast_arrays(*arrays))
    result = np.empty(arrays[0].shape, object)
    for at in np.ndindex(result.shape):
        result[at] = function(*(array[at] for array in arrays))
    return result


def _symbolic(value: Value | None) -> Sizes | None:
    if isinstance(value, np.ndarray) and value.dtype.name in _SIZE_TYPES:
        return (
            Sizes(value.astype(np.int64).astype(object), value.dtype.name)
            if value.size <= INLINE_ELEMENTS
            else None
        )
    return value if isinstance(value, Sizes) else None


def fold_sizes(
    context: Context, node: ir.Node, lookup: Callable[[ir.Value], Value | None]
) -> Value | None:
    """The node's output if it only computes with sizes."""
    result = _folded(node, lookup)
    if isinstance(result, Sizes):
        return Sizes(_mapped(context.named, result.elements), result.dtype)
    return result


def _folded(node: ir.Node, lookup: Callable[[ir.Value], Value | None]) -> Value | None:
    given = [_symbolic(lookup(value)) for value in node.inputs if value is not None and value.name]
    inputs = [sizes for sizes in given if sizes is not None]
    if node.domain or not inputs or len(inputs) != len(given):
        return None
    op, arrays = node.op_type, [sizes.elements for sizes in inputs]
    if op in _ARITHMETIC:
        compute = _ARITHMETIC[op]
        return as_sizes(_mapped(lambda *n: compute(*map(expression, n)), *arrays), inputs[-1].dtype)
    if op == "Mod" and all(isinstance(n, int) and n > 0 for n in arrays[1].flat):
        if node.attributes.get_int("fmod") == 1:
            return None
        return as_sizes(_mapped(operator.mod, *arrays), inputs[0].dtype)
    if op in _COMPARISONS:
        compare = _COMPARISONS[op]
        return as_sizes(
            _mapped(lambda *n: compare(*map(expression, n)).astype("int64"), *arrays), "bool"
        )
    if op == "Cast":
        dtype = numpy_name(ir.DataType(node.attributes["to"].as_int()))
        return as_sizes(arrays[0], dtype) if dtype in ("int64", "int32") else None
    if op == "Concat":
        return as_sizes(np.concatenate(arrays, node.attributes["axis"].as_int()), inputs[0].dtype)
    if not all(isinstance(n, int) for array in arrays[1:] for n in array.flat):
        return None
    moved = _rearranged(node, arrays[0], [array.astype(np.int64) for array in arrays[1:]])
    return None if moved is None else as_sizes(moved, inputs[0].dtype)


def _rearranged(node: ir.Node, data: Elements, constants: list[NDArray[np.int64]]) -> Any:
    axes = constants[0].reshape(-1).tolist() if constants else node.attributes.get_ints("axes")
    match node.op_type:
        case "Identity":
            return data
        case "Gather":
            return np.take(data, constants[0], node.attributes.get_int("axis", 0))
        case "Unsqueeze":
            return np.expand_dims(data, tuple(axes))
        case "Squeeze":
            return np.squeeze(data, None if axes is None else tuple(axes))
        case "Reshape" if constants[0].all():
            return data.reshape(constants[0])
        case "Slice" if data.ndim == 1 and len(constants) >= 2:
            step = 1 if wired(node.inputs, 4) is None else constants[-1].item()
            return data[max(constants[0].item(), -len(data)) : constants[1].item() : step]
    return None


def sizes_of(context: Context, node: ir.Node, index: int, label: str) -> list[Size]:
    """The elements of an input that decides a shape."""
    source = wired(node.inputs, index)
    assert source is not None
    sizes = _symbolic(_read_as_sizes(context, source))
    if sizes is None:
        raise GqaError(
            f"{label} must follow from constants, shapes or small integer inputs, so that sizes "
            f"are known before a run, but {_data_behind(context, source)}"
        )
    return list(sizes.elements.flat)


def _data_behind(context: Context, source: ir.Value) -> str:
    """Names the last step on the way to `source` that is not arithmetic on sizes."""
    producer = source.producer()
    if producer is None:
        return f"{source.name!r} is not a small int32 or int64 tensor of static shape"
    if producer.op_type in {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", *_ARITHMETIC}:
        for value in producer.inputs:
            if value is not None and _read_as_sizes(context, value) is None:
                return _data_behind(context, value)
    return f"{source.name!r} is computed from data by {producer.op_type}"


def _read_as_sizes(context: Context, source: ir.Value) -> Value | None:
    """Small integer inputs of the graph are read before a run, but only if a shape needs them."""
    value = context.values.get(source)
    if value is None or isinstance(value, np.ndarray | Sizes):
        return value
    if (producer := source.producer()) is not None:
        if source not in context.read_as_sizes:
            lookup = functools.partial(_read_as_sizes, context)
            context.read_as_sizes[source] = fold_sizes(context, producer, lookup)
        return context.read_as_sizes[source]
    shape, interface = shape_of(value), context.interface
    if dtype_of(value) not in ("int64", "int32") or not all(isinstance(n, int) for n in shape):
        return None
    if np.prod(shape) > INLINE_ELEMENTS:
        return None
    position = [info.name for info in interface.inputs].index(source.name or "")
    symbols = {where: symbol for symbol, where in interface.elements.items()}
    elements = np.empty(shape, object)
    for i, at in enumerate(np.ndindex(elements.shape)):
        elements[at] = symbols.get((position, i), signed_symbol(source.name or ""))
        interface.elements[elements[at]] = position, i
    return Sizes(elements, dtype_of(value))


@converts("Shape")
def _shape(context: Context, node: ir.Node) -> Value:
    value = context.value(node, 0)
    shape = list(value.elements.shape) if isinstance(value, Sizes) else shape_of(value)
    return as_sizes(shape[node.attributes.get_int("start") : node.attributes.get_int("end")])
