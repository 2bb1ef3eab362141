"""Follows arithmetic on small integer tensors, such as shapes. ONNX calls this data propagation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.polynomial import ONE, Poly

Contents = NDArray[Any]  # of sizes; a boolean is 0 or 1

MAX_CONTENTS = 64  # elements
SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.BOOL)

# Each takes the facts, a function that gives a condition as 0 or 1, and the operands.
PREDICATES: dict[str, Callable[..., Poly]] = {
    "Equal": lambda _, flag, a, b: flag(a - b) + flag(b - a) - 1,
    "Less": lambda _, flag, a, b: flag(b - a - 1),
    "LessOrEqual": lambda _, flag, a, b: flag(b - a),
    "Greater": lambda _, flag, a, b: flag(a - b - 1),
    "GreaterOrEqual": lambda _, flag, a, b: flag(a - b),
    "And": lambda _, flag, a, b: flag(a + b - 2),
    "Or": lambda _, flag, a, b: flag(a + b - 1),
    "Not": lambda _, __, a: ONE - a,
}
ARITHMETIC: dict[str, Callable[..., Poly]] = PREDICATES | {
    "Add": lambda facts, _, a, b: facts.short(a + b),
    "Sub": lambda facts, _, a, b: facts.short(a - b),
    "Mul": lambda facts, _, a, b: facts.short(a * b),
    "Div": lambda facts, _, a, b: facts.truncated_quotient(a, b),
    "Mod": lambda facts, _, a, b: facts.short(a - facts.floor_quotient(a, b) * b),
    "Neg": lambda _, __, a: -a,
    "Max": lambda facts, _, *sizes: functools.reduce(facts.maximum, sizes),
    "Min": lambda facts, _, *sizes: functools.reduce(facts.minimum, sizes),
    "Where": lambda facts, _, condition, a, b: facts.choose(condition - 1, a, b),
}
FOLLOWED = {
    *ARITHMETIC, "Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Identity", "Range",
    "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip


def mapped(function: Callable[..., Any], *arrays: Any) -> Contents:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def constants_in(contents: Contents) -> NDArray[np.int64] | None:
    if any(size.symbols for size in contents.flat):
        return None
    return mapped(lambda size: size.constant, contents).astype(np.int64)


def follow(
    facts: Facts, output: ir.Value, dtype: ir.DataType, operands: list[Contents | None]
) -> Contents | None:
    """The output of a node in FOLLOWED, or None. Only an input that is left out may be None."""
    node = output.producer()
    assert node is not None
    given, half = [x for x in operands if x is not None], 2 ** (dtype.bitwidth - 1)

    def stored(size: Poly | int) -> Poly:
        number = Poly.of(size).constant
        return Poly.of(size if number is None else (number + half) % (2 * half) - half)

    try:
        if node.op_type in ARITHMETIC:
            count = math.prod(np.broadcast_shapes(*(operand.shape for operand in given)))
            if count > MAX_CONTENTS or node.attributes.get_int("fmod") == 1:
                return None
            result = mapped(functools.partial(ARITHMETIC[node.op_type], facts, facts.flag), *given)
        elif node.op_type == "Concat":
            result = np.concatenate(given, node.attributes["axis"].as_int())
        elif node.op_type == "Cast" and dtype == ir.DataType.BOOL:
            result = mapped(lambda a: facts.flag(a - 1) + facts.flag(-a - 1), *given)
        elif node.op_type in ("ConstantOfShape", "Range"):
            result = _generated(node, *map(_numbers, given))
        else:
            indices = (None if x is None else _numbers(x) for x in operands[1:])
            result = np.asarray(moved(node, given[0], *indices)[output.index() or 0], object)
        return mapped(stored, result) if result.size <= MAX_CONTENTS else None
    except (IndexError, KeyError, TypeError, ValueError):  # the node's own rule names the fault
        return None


def _numbers(contents: Contents) -> NDArray[np.int64]:
    """Raises unless each is constant."""
    return mapped(lambda size: int(size.constant), contents).astype(np.int64)


def _generated(node: ir.Node, *given: Any) -> NDArray[Any]:
    if node.op_type == "Range":
        return np.array(range(*given)[: MAX_CONTENTS + 1])
    return np.broadcast_to(node.attributes["value"].as_tensor().numpy()[0], *given)


def moved(node: ir.Node, data: NDArray[Any], *given: Any) -> list[NDArray[Any]]:
    """The outputs of an operator that only moves elements, of whatever kind."""
    padded: list[Any] = [*given, None, None, None, None]
    first, ends, axes, steps = padded[:4]
    listed = tuple(node.attributes.get_ints("axes", ()) if first is None else first.flat)
    axis = node.attributes.get_int("axis", 0)
    match node.op_type:
        case "Expand":
            data = np.broadcast_to(data, np.broadcast_shapes(data.shape, listed))
        case "Gather":
            data = np.take(data, first, axis)
        case "Reshape":
            data = data.reshape([size or data.shape[k] for k, size in enumerate(listed)])
        case "Slice":
            cuts = [slice(None)] * data.ndim
            for k, axis in enumerate(range(len(first)) if axes is None else axes):
                step = 1 if steps is None else steps[k]
                cuts[axis] = slice(max(int(first[k]), -data.shape[axis]), ends[k], step)
            data = data[tuple(cuts)]
        case "Split":
            return np.split(data, np.cumsum(first[:-1]), axis)
        case "Squeeze":
            data = np.squeeze(data, listed or None)
        case "Transpose":
            data = np.transpose(data, node.attributes.get_ints("perm"))
        case "Unsqueeze":
            data = np.expand_dims(data, listed)
    return [data]
