"""Shapes that need arithmetic on symbolic sizes, and those of ONNX Runtime's own operators.

A rule also records what its operator requires of the sizes in order to run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.facts import Facts, Requirement, Unproven, equals
from gqa_compiler.frontend.rewrites.analysis.nodes import axis_of, operand, optional, static
from gqa_compiler.frontend.rewrites.analysis.polynomial import ONE, ZERO, Dims, Poly, product

if TYPE_CHECKING:
    from gqa_compiler.frontend.rewrites.analysis.tensors import Tensors

Rule = Callable[["Tensors", ir.Node], list[Dims]]
UNBOUNDED = 2**31 - 1  # a Slice bound this far out means "to the end"
_COPIES_SIZE = "a Reshape computes a size of 0, which would stand for its input's {}"


def broadcast(facts: Facts, shapes: Sequence[Dims]) -> Dims:
    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(functools.reduce(facts.broadcast, sizes) for sizes in zip(*padded, strict=True))


def with_size(shape: Dims, axis: int, size: Poly) -> Dims:
    return (*shape[:axis], size, *shape[axis + 1 :])


def slice_ranges(tensors: Tensors, node: ir.Node) -> dict[int, tuple[Poly, Poly]]:
    """The first index and the length on each axis that a Slice cuts."""
    facts, shape = tensors.facts, tensors.shape(node.inputs[0])
    starts, ends = tensors.integers(operand(node, 1)), tensors.integers(operand(node, 2))
    axes, steps = optional(node, 3), optional(node, 4)
    if steps is not None and set(tensors.integers(steps)) != {ONE}:
        raise Unproven("a Slice has a step")

    def clamped(bound: Poly, size: Poly) -> Poly:
        if bound.constant is not None and abs(bound.constant) >= UNBOUNDED:
            return size if bound.constant > 0 else ZERO
        return facts.minimum(facts.maximum(facts.choose(bound, bound, bound + size), ZERO), size)

    ranges = {}
    listed = range(len(starts)) if axes is None else map(static, tensors.integers(axes))
    for axis, start, end in zip(listed, starts, ends, strict=False):
        axis = axis_of(axis, len(shape))
        first, last = clamped(start, shape[axis]), clamped(end, shape[axis])
        ranges[axis] = first, facts.maximum(last - first, ZERO)
    return ranges


def pad_widths(tensors: Tensors, node: ir.Node) -> list[tuple[Poly, Poly]]:
    pads, rank = tensors.integers(operand(node, 1)), len(tensors.shape(node.inputs[0]))
    if optional(node, 3) is not None or len(pads) != 2 * rank:
        raise Unproven("a Pad names its axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _elementwise(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [broadcast(tensors.facts, [tensors.shape(value) for value in node.inputs])]


def _like_input(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [tensors.shape(operand(node, 0))]


def _skip_norm(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape = tensors.shape(operand(node, 0))
    statistics = (*shape[:-1], ONE)
    return [shape, statistics, statistics, shape]


def _reshape(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape, target = tensors.shape(node.inputs[0]), list(tensors.integers(operand(node, 1)))
    if not node.attributes.get_int("allowzero", 0):
        target = [shape[k] if s == ZERO and k < len(shape) else s for k, s in enumerate(target)]
        for size, old in zip(target, shape, strict=False):
            if size.symbols:
                zero = Requirement(((size - 1,), equals(size, old)), _COPIES_SIZE, (old,), None)
                tensors.facts.requirements += [zero] * (size != old)
    others = [size for size in target if size != -ONE]
    if not tensors.facts.proves(*others):
        raise Unproven("a Reshape's target may be negative")
    if len(others) < len(target):
        fits = ZERO not in others and product(shape).long_division(product(others))
        unknown = tensors.facts.unknown((node, "inferred"))
        target[target.index(-ONE)] = fits[0] if fits and fits[1] == ZERO else unknown
    counts = product(shape), product(target)
    tensors.facts.check((equals(*counts),), "{} elements do not fit a shape of {}", *counts)
    return [tuple(target)]


def _flatten(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shape, axis = tensors.shape(node.inputs[0]), node.attributes.get_int("axis", 1)
    return [(product(shape[:axis]), product(shape[axis:]))]


def _expand(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shapes = [tensors.shape(node.inputs[0]), tensors.integers(node.inputs[1])]
    return [broadcast(tensors.facts, shapes)]


def _tile(tensors: Tensors, node: ir.Node) -> list[Dims]:
    pairs = zip(tensors.shape(node.inputs[0]), tensors.integers(node.inputs[1]), strict=False)
    return [tuple(size * repeats for size, repeats in pairs)]


def _concat(tensors: Tensors, node: ir.Node) -> list[Dims]:
    shapes = [tensors.shape(value) for value in node.inputs]
    joined = axis_of(node.attributes.get_int("axis", 0), len(shapes[0]))
    result = []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        if axis == joined:
            result.append(sum(sizes, ZERO))
            continue
        for size in sizes[:-1]:
            tensors.facts.require_equal(size, sizes[-1], "parts of sizes {} and {} do not join")
        result.append(min(reversed(sizes), key=lambda size: len(size.symbols)))
    return [tuple(result)]


def _slice(tensors: Tensors, node: ir.Node) -> list[Dims]:
    ranges, shape = slice_ranges(tensors, node), tensors.shape(node.inputs[0])
    return [tuple(ranges[axis][1] if axis in ranges else size for axis, size in enumerate(shape))]


def _pad(tensors: Tensors, node: ir.Node) -> list[Dims]:
    pairs = zip(tensors.shape(node.inputs[0]), pad_widths(tensors, node), strict=True)
    return [tuple(before + size + after for size, (before, after) in pairs)]


def _range(tensors: Tensors, node: ir.Node) -> list[Dims]:
    start, limit, step = (sum(tensors.integers(value), ZERO) for value in node.inputs)
    if step not in (ONE, -ONE):
        raise Unproven("a Range has a step")
    return [(tensors.facts.maximum((limit - start) * step, ZERO),)]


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


def _quantized_matmul(tensors: Tensors, node: ir.Node) -> list[Dims]:
    return [(*tensors.shape(operand(node, 0))[:-1], Poly.of(node.attributes.get_int("N", 0)))]


def _quantized_gather(tensors: Tensors, node: ir.Node) -> list[Dims]:
    table = tensors.shape(operand(node, 0), 2)
    if node.attributes.get_int("gather_axis", 0) != 0:
        raise Unproven("columns are gathered")
    in_bytes = tensors.dtype(node.inputs[0]) == ir.DataType.UINT8
    per_element = 8 // max(node.attributes.get_int("bits", 4), 1) if in_bytes else 1
    return [(*tensors.shape(operand(node, 1)), table[1] * per_element)]


def _multi_head(tensors: Tensors, node: ir.Node) -> list[Dims]:
    batch, rows, _ = tensors.shape(operand(node, 0), 3)
    value = tensors.shape(operand(node, 2))
    return [(batch, rows, value[1] * value[3] if len(value) == 4 else product(value[2:]))]


def _group_query(tensors: Tensors, node: ir.Node) -> list[Dims]:
    batch, rows, width = tensors.shape(operand(node, 0), 3)
    heads, kv_heads = (node.attributes.get_int(n, 0) for n in ("num_heads", "kv_num_heads"))
    if min(heads, kv_heads) < 1:
        raise Unproven("the head counts are missing")
    size = static(width) // (heads + 2 * kv_heads * (optional(node, 1) is None))
    output = (batch, rows, Poly.of(heads * size))
    if node.attributes.keys() & {"sliding_window_cache", "kv_cache_bit_width"}:
        return [output]
    past, total = optional(node, 3), sum(tensors.integers(operand(node, 6)), ZERO)
    capacity = total if past is None else tensors.facts.maximum(total, tensors.shape(past, 4)[2])
    present = (batch, Poly.of(kv_heads), capacity, Poly.of(size))
    return [output, present, present]


_ELEMENTWISE = (
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min",
    "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor",
)  # fmt: skip
_RUNTIME_LIKE_INPUT = (
    "BiasGelu",
    "CausalConvWithState",
    "FastGelu",
    "Gelu",
    "MoE",
    "QMoE",
    "QuickGelu",
    "RotaryEmbedding",
)

RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **{f"com.microsoft.{name}": _like_input for name in _RUNTIME_LIKE_INPUT},
    "Concat": _concat,
    "ConstantOfShape": lambda tensors, node: [tensors.integers(node.inputs[0])],
    "Expand": _expand,
    "Flatten": _flatten,
    "LayerNormalization": _like_input,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "SimplifiedLayerNormalization": _like_input,
    "Slice": _slice,
    "TensorScatter": _tensor_scatter,
    "Tile": _tile,
    "com.microsoft.GatherBlockQuantized": _quantized_gather,
    "com.microsoft.GroupQueryAttention": _group_query,
    "com.microsoft.MatMulBnb4": _quantized_matmul,
    "com.microsoft.MatMulNBits": _quantized_matmul,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
