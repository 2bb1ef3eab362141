"""Standard operators whose output shape is an input. TVM's converters lose symbolic sizes here."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from tvm import te, tirx
from tvm.ir import Expr, Var

from gqa_compiler.frontend.conversion.context import INLINE_ELEMENTS, Context, Value
from gqa_compiler.frontend.conversion.registry import converts
from gqa_compiler.frontend.conversion.sizes import sizes_of
from gqa_compiler.ir.shapes import (
    MAX_SIZE,
    Size,
    expression,
    product,
    provably_equal,
    same_shape,
    shape_of,
    simplified,
    truth,
)
from gqa_compiler.support.errors import GqaError

_LONGEST_FOLDED_RANGE = 1024


def _is(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


def _new_shape(context: Context, node: ir.Node, index: int) -> list[Size]:
    sizes = sizes_of(context, node, index, "the shape")
    for size in sizes:
        context.refuse(expression(size) < 0, "the size {} is negative", size)
    return sizes


def axes_of(context: Context, node: ir.Node, index: int) -> list[int] | None:
    given = context.constant(node, index)
    axes = node.attributes.get_ints("axes") if given is None else given.reshape(-1).tolist()
    return None if axes is None else list(axes)


def _factors(sizes: Sequence[Size]) -> tuple[int, list[Expr]]:
    number = 1
    symbolic: list[Expr] = []
    for size in map(simplified, sizes):
        if isinstance(size, int):
            number *= size
        elif isinstance(size, tirx.Mul):
            inner, rest = _factors([size.a, size.b])
            number, symbolic = number * inner, symbolic + rest
        else:
            symbolic.append(size)
    return number, symbolic


def _quotient(dividend: Sequence[Size], divisor: Sequence[Size]) -> Size:
    """Cancels common factors, which TVM's simplifier does only for constants."""
    (top, above), (bottom, below) = _factors(dividend), _factors(divisor)
    left = []
    for factor in below:
        match = next((i for i, other in enumerate(above) if provably_equal(factor, other)), None)
        if match is None:
            left.append(factor)
        else:
            del above[match]
    common = math.gcd(top, bottom) or 1
    by = tirx.max(expression(product([bottom // common, *left])), 1)
    return simplified(expression(product([top // common, *above])) // by)


@converts("Reshape")
def _reshape(context: Context, node: ir.Node) -> Value:
    data, shape = context.tensor(node, 0), sizes_of(context, node, 1, "the shape")
    old = shape_of(data)
    # A size that is fed may be 0 or -1 in any run.
    fed = [isinstance(size, Var) and size in context.interface.elements for size in shape]
    if not node.attributes.get_int("allowzero", 0):
        shape = _with_zeros_copied(context, shape, old, fed)
    if sum(_is(size, -1) for size in shape) > 1:
        raise GqaError("the shape has more than one -1")
    if any(fed):
        rest = [expression(size) == -1 for size in shape]
        context.refuse(sum(truth(x).astype("int64") for x in rest) > 1, "the shape has several -1")
        others = tirx.max(expression(product(_either(n, -1, 1, n) for n in shape)), 1)
        left = expression(product(old)) // others
        shape = [_either(size, -1, left, size) for size in shape]
    known = [size for size in shape if not _is(size, -1)]
    shape = [_quotient(old, known) if _is(size, -1) else size for size in shape]
    for size in known:
        context.refuse(expression(size) < 0, "the size {} is negative", size)
    context.require_equal(product(old), product(shape), "{} elements do not fit a shape of {}")
    return context.view(data, shape)


def _either(size: Size, special: int, meaning: Size, otherwise: Size) -> Size:
    is_special = truth(expression(size) == special)
    return simplified(tirx.Select(is_special, expression(meaning), expression(otherwise)))


def _with_zeros_copied(
    context: Context, shape: list[Size], old: list[Size], fed: list[bool]
) -> list[Size]:
    """A computed size keeps its formula. A run is refused where its 0 means another shape."""
    if any(_is(size, 0) for size in shape[len(old) :]):
        raise GqaError(f"the shape has a 0 beyond the input's {len(old)} axes")
    result, meant = list(shape), list(shape)
    for axis, (size, kept) in enumerate(zip(shape, old, strict=False)):
        meant[axis] = size if provably_equal(size, kept) else _either(size, 0, kept, size)
        if fed[axis] or _is(size, 0):
            result[axis] = meant[axis]
    has_rest = any(_is(size, -1) for size in shape)
    for size, copy in zip(result, meant, strict=True):
        if not provably_equal(size, copy):
            fits = True if has_rest else truth(expression(product(meant)) == product(old))
            message = "a computed size of 0 stands for the input's {}. Set allowzero=1"
            context.refuse(tirx.all(expression(size) != copy, fits), message, copy)
    return result


@converts("Flatten")
def _flatten(context: Context, node: ir.Node) -> Value:
    data, axis = context.tensor(node, 0), node.attributes.get_int("axis", 1)
    if abs(axis) > len(shape_of(data)):
        raise np.exceptions.AxisError(axis, len(shape_of(data)))
    return context.view(data, [product(shape_of(data)[:axis]), product(shape_of(data)[axis:])])


@converts("Unsqueeze")
def _unsqueeze(context: Context, node: ir.Node) -> Value:
    data, axes = context.tensor(node, 0), axes_of(context, node, 1) or []
    shape = shape_of(data)
    for axis in sorted(np.lib.array_utils.normalize_axis_tuple(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return context.view(data, shape)


@converts("Squeeze")
def _squeeze(context: Context, node: ir.Node) -> Value:
    data, axes = context.tensor(node, 0), axes_of(context, node, 1)
    shape = shape_of(data)
    if not axes:
        if not all(isinstance(size, int) for size in shape):
            raise GqaError("it needs its axes, because the input has symbolic dimensions")
        axes = [axis for axis, size in enumerate(shape) if size == 1]
    dropped = np.lib.array_utils.normalize_axis_tuple(axes, len(shape))
    for axis in dropped:
        context.require_equal(shape[axis], 1, "a squeezed axis has size {}, not {}")
    return context.view(data, [size for axis, size in enumerate(shape) if axis not in dropped])


def broadcast_shape(context: Context, a: Sequence[Size], b: Sequence[Size]) -> list[Size]:
    rank, shape = max(len(a), len(b)), []
    for x, y in zip([1] * (rank - len(a)) + list(a), [1] * (rank - len(b)) + list(b), strict=True):
        if _is(x, 1) or _is(y, 1) or provably_equal(x, y):
            shape.append(y if _is(x, 1) else x)
            continue
        left, right = expression(x), expression(y)
        misfit = tirx.all(left != right, left != 1, right != 1)
        context.refuse(misfit, "sizes {} and {} do not broadcast", x, y)
        fixed = [size for size in (x, y) if isinstance(size, int)]
        shape.append(
            fixed[0] if fixed else context.named(tirx.Select(truth(left == 1), right, left))
        )
    return shape


def expanded(context: Context, data: Expr, shape: Sequence[Size]) -> Expr:
    old = shape_of(data)
    if same_shape(old, shape):
        return data

    def element(source: te.Tensor, *index: Expr) -> Expr:
        skipped = len(shape) - len(old)
        return source(*(
            i if provably_equal(have, want) else tirx.min(i, expression(have) - 1)
            for i, have, want in zip(index[skipped:], old, shape[skipped:], strict=True)
        ))  # fmt: skip

    return context.compute(shape, element, data)


@converts("Expand")
def _expand(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    return expanded(
        context, data, broadcast_shape(context, shape_of(data), _new_shape(context, node, 1))
    )


@converts("ConstantOfShape")
def _constant_of_shape(context: Context, node: ir.Node) -> Value:
    given, shape = node.attributes.get_tensor("value"), _new_shape(context, node, 0)
    fill = np.float32(0) if given is None else given.numpy().reshape(())
    if all(isinstance(size, int) for size in shape) and math.prod(shape) <= INLINE_ELEMENTS:
        return np.full(shape, fill)
    return expanded(context, context.materialized(np.asarray(fill)), shape)


@converts("Tile")
def _tile(context: Context, node: ir.Node) -> Value:
    data = context.tensor(node, 0)
    old, repeats = shape_of(data), _new_shape(context, node, 1)
    if len(repeats) != len(old):
        raise GqaError(f"it has {len(repeats)} repeats for {len(old)} axes")
    shape = [product(pair) for pair in zip(old, repeats, strict=True)]

    def element(source: te.Tensor, *index: Expr) -> Expr:
        return source(
            *(i % (1 if _is(size, 0) else size) for i, size in zip(index, old, strict=True))
        )

    return context.compute(shape, element, data)


@converts("Range")
def _range(context: Context, node: ir.Node) -> Value:
    values = [context.value(node, i) for i in range(3)]
    step = context.constant(node, 2)
    assert step is not None
    if not step.item():
        raise GqaError("its step is zero")
    dtype = step.dtype.name
    wide = "float32" if dtype.endswith("float16") else dtype
    if all(isinstance(value, np.ndarray) for value in values):
        start, stop, stride = (np.asarray(value).item() for value in values)
        if not all(map(math.isfinite, (start, stop, stride))):
            raise GqaError("its limits and step must be finite")
        steps = -((start - stop) // stride) if "int" in dtype else (stop - start) / stride
        count: Size = max(math.ceil(steps), 0)
        if count <= _LONGEST_FOLDED_RANGE:
            return (np.arange(count, dtype=wide) * stride + start).astype(dtype)
        first = tirx.const(start, wide)
    else:
        start, stop = (expression(sizes_of(context, node, i, "its limits")[0]) for i in range(2))
        count, first = step_count(start, stop, step.item()), start.astype(wide)
    stride = tirx.const(step.item(), wide)
    return context.compute([count], lambda i: (first + i.astype(wide) * stride).astype(dtype))


def step_count(start: Expr, stop: Expr, step: int) -> Size:
    distance = stop - start if step > 0 else start - stop
    return simplified(tirx.max(tirx.ceildiv(distance, expression(min(abs(step), MAX_SIZE))), 0))
