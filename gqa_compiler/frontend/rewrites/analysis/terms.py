"""The value of one element, as far as it is known, and the range in which it lies."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.tensors import Tensors


@dataclass(frozen=True)
class Read:
    """An element that is known only at run time."""

    tensor: ir.Value
    index: Dims = field(compare=False)  # so that equal terms are one formula, read anywhere


@dataclass(frozen=True)
class Applied:
    """An elementwise node, applied to constants and at least one `Read`."""

    node: ir.Node
    arguments: tuple[Term, ...]


Term = Poly | float | Read | Applied  # a boolean is the polynomial 0 or 1
Interval = tuple[float, float]

# What each elementwise operator does to constants.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "And": np.logical_and, "Cast": np.asarray, "Cos": np.cos, "Div": np.divide,
    "Equal": np.equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Max": np.maximum, "Min": np.minimum, "Mul": np.multiply,
    "Neg": np.negative, "Not": np.logical_not, "Or": np.logical_or, "Pow": np.float_power,
    "Reciprocal": np.reciprocal, "Sin": np.sin, "Sqrt": np.sqrt, "Sub": np.subtract,
    "Where": np.where, "Xor": np.logical_xor,
}  # fmt: skip
_MONOTONE: dict[str, Callable[..., float]] = {
    "Add": operator.add, "Cast": float, "Max": max, "Min": min, "Mul": operator.mul,
    "Neg": operator.neg, "Sub": operator.sub,
}  # fmt: skip


def constant_term(number: Any, dtype: ir.DataType) -> Poly | float:
    with np.errstate(all="ignore"):
        stored = np.asarray(number).astype(dtype.numpy())
    return float(stored) if dtype.is_floating_point() else Poly.of(int(stored))


def number_in(term: Term) -> float | None:
    if isinstance(term, Poly):
        return term.constant
    return term if isinstance(term, float) else None


def fold(name: str, numbers: list[float], dtype: ir.DataType) -> Poly | float:
    with np.errstate(all="ignore"):
        return constant_term(FUNCTIONS[name](*numbers), dtype)


def reads_in(term: Term) -> Iterator[Read]:
    if isinstance(term, Read):
        yield term
    elif isinstance(term, Applied):
        for argument in term.arguments:
            yield from reads_in(argument)


def same_element(case: Case, left: Term, right: Term) -> bool:
    reads = zip(reads_in(left), reads_in(right), strict=False)
    return left == right and all(case.equal(one.index, other.index) for one, other in reads)


def with_reads_equal_to(tensors: Tensors, term: Term, number: int) -> float | None:
    """The term's value when every run-time element in it is `number`."""
    if isinstance(term, Read):
        return number
    if not isinstance(term, Applied):
        return number_in(term)
    numbers = [with_reads_equal_to(tensors, argument, number) for argument in term.arguments]
    known = [entry for entry in numbers if entry is not None]
    dtype = tensors.dtype(term.node.outputs[0])
    return number_in(fold(term.node.op_type, known, dtype)) if known == numbers else None


def bounds(tensors: Tensors, term: Term) -> Interval:
    if isinstance(term, Poly | float):
        number = number_in(term)
        return (-math.inf, math.inf) if number is None or math.isnan(number) else (number, number)
    dtype = tensors.dtype(term.tensor if isinstance(term, Read) else term.node.outputs[0])
    if not dtype.is_floating_point():
        return (0, 1) if dtype == ir.DataType.BOOL else (int(dtype.min), int(dtype.max))
    if isinstance(term, Applied):
        name, parts = term.node.op_type, [bounds(tensors, part) for part in term.arguments]
        if name == "Where":
            return min(parts[1][0], parts[2][0]), max(parts[1][1], parts[2][1])
        if name == "Add" and (-math.inf, -math.inf) in parts:
            return -math.inf, -math.inf  # only a bias of NaN or +inf could undo it
        if name in _MONOTONE:
            corners = [_MONOTONE[name](*corner) for corner in itertools.product(*parts)]
            if not any(map(math.isnan, corners)):
                low, high = (number_in(constant_term(f(corners), dtype)) for f in (min, max))
                assert low is not None and high is not None
                return low, high
    return -math.inf, math.inf
