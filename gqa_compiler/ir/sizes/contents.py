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
        else:
            result = np.asarray(_moved(node, output, *operands), object)
        return mapped(stored, result) if result.size <= MAX_CONTENTS else None
    except (IndexError, KeyError, TypeError, ValueError):  # the node's own rule names the fault
        return None


def _moved(node: ir.Node, output: ir.Value, data: Any, *others: Contents | None) -> Any:
    """Raises if an index or a limit is not constant."""

    def numbers(contents: Contents) -> Any:
        return mapped(lambda size: int(size.constant), contents).astype(np.int64)

    given: list[Any] = [None if operand is None else numbers(operand) for operand in others]
    given += [None] * 4
    listed = node.attributes.get_ints("axes", ()) if given[0] is None else given[0].flat
    axis = node.attributes.get_int("axis", 0)
    match node.op_type:
        case "ConstantOfShape":
            return np.broadcast_to(node.attributes["value"].as_tensor().numpy()[0], numbers(data))
        case "Expand":
            return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(listed)))
        case "Gather":
            return np.take(data, given[0], axis)
        case "Range":
            return np.arange(numbers(data), *given[:2])
        case "Reshape":
            return data.reshape([size or data.shape[k] for k, size in enumerate(listed)])
        case "Slice":
            starts, ends, axes, steps = given[:4]
            cuts = [slice(None)] * data.ndim
            for k, (start, end) in enumerate(zip(starts, ends, strict=True)):
                axis, step = k if axes is None else axes[k], 1 if steps is None else steps[k]
                cuts[axis] = slice(max(start, -data.shape[axis]), end, step)
            return data[tuple(cuts)]
        case "Split":
            return np.split(data, np.cumsum(given[0]), axis)[output.index() or 0]
        case "Squeeze":
            return np.squeeze(data, tuple(listed) or None)
        case "Transpose":
            return np.transpose(data, node.attributes.get_ints("perm"))
        case "Unsqueeze":
            return np.expand_dims(data, tuple(listed))
    return data
