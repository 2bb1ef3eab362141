"""The output shapes of each operator that computes with sizes, for the rewrites and the importer.

A rule also records what its operator requires of the sizes in order to run.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from gqa_compiler.ir.onnx_nodes import operand, optional
from gqa_compiler.ir.sizes.facts import Facts, equals
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly, product
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

Rule = Callable[[Tensors, ir.Node], list[Dims]]
UNBOUNDED = 2**31 - 1  # a Slice bound this far out means "to the end"


class Stride(NamedTuple):
    """The indices that a Slice or a Split takes along one axis."""

    start: Poly
    length: Poly
    step: int = 1


def static(size: Poly, what: str = "a size") -> int:
    if size.constant is None:
        raise Unproven(f"{what} must be a constant")
    return size.constant


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unproven(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def listed_axes(tensors: Tensors, node: ir.Node, position: int) -> list[int]:
    """From an input, or from the attribute of earlier opsets."""
    if (value := optional(node, position)) is None:
        return list(node.attributes.get_ints("axes", ()))
    return [static(axis, f"input {position}") for axis in tensors.sizes(value, "its axes")]


def _distinct(axes: Sequence[int], rank: int) -> list[int]:
    if len(set(found := [axis_of(axis, rank) for axis in axes])) < len(found):
        raise Unproven(f"the axes {list(axes)} repeat")
    return found


def broadcast(facts: Facts, shapes: Sequence[Dims]) -> Dims:
    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(functools.reduce(facts.broadcast, sizes) for sizes in zip(*padded, strict=True))


def with_size(shape: Dims, axis: int, size: Poly) -> Dims:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _natural(facts: Facts, sizes: Sequence[Poly], *, own: bool = True) -> Dims:
    for size in sizes:
        facts.require((size,), "the size {} is negative", size, own=own)
    return tuple(sizes)


def _step_count(facts: Facts, start: Poly, stop: Poly, step: int) -> Poly:
    if step == 0:
        raise Unproven("a step is zero")
    distance, stride = stop - start if step > 0 else start - stop, min(abs(step), UNBOUNDED)
    return facts.maximum(facts.floor_quotient(distance + (stride - 1), Poly.of(stride)), ZERO)


def slice_strides(tensors: Tensors, node: ir.Node) -> list[Stride]:
    if optional(node, 1) is None:
        raise Unproven("its limits must be inputs, as they are from opset 10 on")
    facts, shape = tensors.facts, tensors.shape(node.inputs[0])
    starts, stops = (tensors.sizes(operand(node, k), "its limits") for k in (1, 2))
    axes = _distinct(listed_axes(tensors, node, 3) or range(len(starts)), len(shape))
    steps = listed_axes(tensors, node, 4) or [1] * len(axes)
    if not len(starts) == len(stops) == len(axes) == len(steps):
        raise Unproven("its limits, axes and steps differ in number")

    def clamped(bound: Poly, size: Poly, lowest: int, highest: Poly) -> Poly:
        if bound.constant is not None and abs(bound.constant) >= UNBOUNDED:
            return highest if bound.constant > 0 else facts.minimum(Poly.of(lowest), highest)
        wrapped = facts.choose(bound, bound, bound + size)
        return facts.minimum(facts.maximum(wrapped, Poly.of(lowest)), highest)

    strides = [Stride(ZERO, size) for size in shape]
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        size, backward = shape[axis], int(step < 0)
        first = clamped(start, size, 0, size - backward)
        last = clamped(stop, size, -backward, size - backward)
        strides[axis] = Stride(first, _step_count(facts, first, last, step), step)
    return strides


def split_strides(tensors: Tensors, node: ir.Node) -> list[list[Stride]]:
    facts, shape, count = tensors.facts, tensors.shape(node.inputs[0]), len(node.outputs)
    axis = axis_of(node.attributes.get_int("axis", 0), len(shape))
    sizes = tuple(map(Poly.of, node.attributes.get_ints("split", ())))
    if optional(node, 1) is not None:
        sizes = tensors.sizes(node.inputs[1], "the sizes")
    if not sizes:
        each = facts.floor_quotient(shape[axis] + (count - 1), Poly.of(count))
        last = shape[axis] - each * (count - 1) if tensors.opset >= 18 else each
        sizes = (*[each] * (min(node.attributes.get_int("num_outputs", count), 1 << 16) - 1), last)
    if len(sizes) != count:
        raise Unproven(f"it makes {len(sizes)} parts, but has {count} outputs")
    facts.require_equal(sum(sizes, ZERO), shape[axis], "the parts add up to {}, not {}")
    whole = [Stride(ZERO, size) for size in shape]
    return [
        [*whole[:axis], Stride(sum(sizes[:k], ZERO), size), *whole[axis + 1 :]]
        for k, size in enumerate(_natural(facts, sizes))
    ]


def lengths(strides: Sequence[Stride]) -> Dims:
    return tuple(stride.length for stride in strides)


def pad_widths(tensors: Tensors, node: ir.Node) -> list[tuple[Poly, Poly]]:
    if optional(node, 1) is None:
        raise Unproven("its pads must be an input, as they are from opset 11 on")
    pads, rank = tensors.sizes(node.inputs[1], "its pads"), len(tensors.shape(node.inputs[0]))
    axes = _distinct(listed_axes(tensors, node, 3) or range(rank), rank)
    if len(pads) != 2 * len(axes):
        raise Unproven(f"it has {len(pads)} pads for {len(axes)} axes")
    widths = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    return [widths.get(axis, (ZERO, ZERO)) for axis in range(rank)]


def _pad(tensors: Tensors, node: ir.Node) -> list[Dims]:
    pairs = zip(tensors.shape(node.inputs[0]), pad_widths(tensors, node), strict=True)
    return [_natural(tensors.facts, [before + size + after for size, (before, after) in pairs])]


def _reshape(tensors: Tensors, node: ir.Node) -> list[Dims]:
    """A size that is fed may be 0 or -1 in any run. One that follows from shapes may not."""
    facts, old = tensors.facts, tensors.shape(node.inputs[0])
    target = list(tensors.sizes(operand(node, 1), "the shape"))
    is_open = [not size.symbols or any(s.signed for s in size.symbols) for size in target]

    def is_number(size: Poly, number: int) -> Poly:
        return facts.flag(size - number) + facts.flag(-size + number) - 1

    for axis, size in enumerate([] if node.attributes.get_int("allowzero", 0) else target):
        if axis >= len(old):
            if size == ZERO:
                raise Unproven(f"the shape has a 0 beyond the input's {len(old)} axes")
        elif is_open[axis]:
            target[axis] = facts.choose(is_number(size, 0) - 1, old[axis], size)
        elif size != old[axis]:
            facts.check(((size - 1,), (-old[axis],)), _COMPUTED_ZERO, old[axis], own=False)
    is_rest = [is_number(n, -1) if may else ZERO for n, may in zip(target, is_open, strict=True)]
    facts.check(((ONE - sum(is_rest, ZERO),),), "the shape has more than one -1")
    pairs = list(zip(is_rest, target, strict=True))
    if set(is_rest) - {ZERO}:
        others = product(facts.choose(flag - 1, ONE, size) for flag, size in pairs)
        rest = facts.floor_quotient(product(old), others)
        target = [facts.choose(flag - 1, rest, size) for flag, size in pairs]
    shape, counts = _natural(facts, target, own=False), (product(old), product(target))
    facts.check((equals(*counts),), "{} elements do not fit a shape of {}", *counts)
    return [shape]


def _flatten(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape, axis = tensors.shape(node.inputs[0]), node.attributes.get_int("axis", 1)
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return [(product(shape[:axis]), product(shape[axis:]))]


def _unsqueeze(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape, axes = list(tensors.shape(node.inputs[0])), listed_axes(tensors, node, 1)
    for axis in sorted(_distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, ONE)
    return [tuple(shape)]


def _squeeze(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape = tensors.shape(node.inputs[0])
    if not (axes := _distinct(listed_axes(tensors, node, 1), len(shape))):
        if any(size.symbols for size in shape):
            raise Unproven("it needs its axes, because the input has symbolic dimensions")
        return [tuple(size for size in shape if size != ONE)]
    for axis in axes:
        tensors.facts.require_equal(shape[axis], ONE, "a squeezed axis has size {}, not {}")
    return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


def _given_shape(tensors: Tensors, node: ir.Node) -> Dims:
    return _natural(tensors.facts, tensors.sizes(node.inputs[-1], "the shape"))


def _expand(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [broadcast(tensors.facts, [tensors.shape(node.inputs[0]), _given_shape(tensors, node)])]


def _tile(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape, repeats = tensors.shape(node.inputs[0]), _given_shape(tensors, node)
    if len(repeats) != len(shape):
        raise Unproven(f"it has {len(repeats)} repeats for {len(shape)} axes")
    return [tuple(size * count for size, count in zip(shape, repeats, strict=True))]


def _concat(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shapes = [tensors.shape(value) for value in node.inputs]
    if len(ranks := set(map(len, shapes))) > 1:
        raise Unproven(f"its inputs have the ranks {sorted(ranks)}")
    joined, result = axis_of(node.attributes.get_int("axis", 0), len(shapes[0])), []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        plainest = min(reversed(sizes), key=lambda size: len(size.symbols))
        result.append(sum(sizes, ZERO) if axis == joined else plainest)
        for k, size in enumerate(() if axis == joined else sizes):
            message = f"input {k} has size {{}} on axis {axis}, not {{}}"
            tensors.facts.require_equal(size, plainest, message)
    return [tuple(result)]


def _range(tensors: Tensors, node: ir.Node) -> list[Dims]:
    arrays = [array for k in range(3) if (array := tensors.array(operand(node, k))) is not None]
    if any(product(tensors.shape(value)) != ONE for value in node.inputs):
        raise Unproven("its limits and step must be scalars")
    if len(arrays) < 3:
        (start,), (stop,), (step,) = (tensors.sizes(value, "its limits") for value in node.inputs)
        return [(_step_count(tensors.facts, start, stop, static(step, "input 2")),)]
    first, last, stride = (array.item() for array in arrays)
    if not all(map(math.isfinite, (first, last, stride))) or not stride:
        raise Unproven("its limits and step must be finite" if stride else "its step is zero")
    steps = -((first - last) // stride) if isinstance(stride, int) else (last - first) / stride
    return [(Poly.of(max(math.ceil(steps), 0)),)]


def _matmul(tensors: Tensors, node: ir.Node) -> list[Dims]:
    left, right = (tensors.shape(value) for value in node.inputs)
    if min(len(left), len(right)) < 2:
        raise Unproven("a MatMul has a vector operand")
    tensors.facts.require_equal(left[-1], right[-2], "{} columns cannot multiply {} rows")
    return [(*broadcast(tensors.facts, [left[:-2], right[:-2]]), left[-2], right[-1])]


def _tensor_scatter(tensors: Tensors, node: ir.Node) -> list[Dims]:
    cache = tensors.shape(node.inputs[0])
    update = tensors.shape(node.inputs[1], len(cache))
    rows = axis_of(node.attributes.get_int("axis", -2), len(cache))
    for axis, (held, new) in enumerate(zip(cache, update, strict=True)):
        fits = (held - new,) if axis == rows else equals(held, new)
        tensors.facts.require(fits, "an update of size {} does not fit a cache of {}", new, held)
    return [
        tuple(c if c.constant is not None or k == rows else update[k] for k, c in enumerate(cache))
    ]


def _elementwise(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [broadcast(tensors.facts, [tensors.shape(value) for value in node.inputs])]


_COMPUTED_ZERO = "a computed size of 0 stands for the input's {}. Set allowzero=1"
_ELEMENTWISE = (
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min",
    "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor",
)  # fmt: skip

RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    "Concat": _concat,
    "ConstantOfShape": lambda tensors, node: [_given_shape(tensors, node)],
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": lambda tensors, node: [lengths(slice_strides(tensors, node))],
    "Split": lambda tensors, node: list(map(lengths, split_strides(tensors, node))),
    "Squeeze": _squeeze,
    "TensorScatter": _tensor_scatter,
    "Tile": _tile,
    "Unsqueeze": _unsqueeze,
}
