"""Evaluates one element of a tensor at a symbolic index."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.frontend.rewrites.analysis import terms
from gqa_compiler.frontend.rewrites.analysis.cases import Case
from gqa_compiler.frontend.rewrites.analysis.movement import Place, broadcast_index, move_of
from gqa_compiler.frontend.rewrites.analysis.terms import Applied, Read, Term, number_in
from gqa_compiler.ir.onnx_nodes import made_by, operand, operator, optional
from gqa_compiler.ir.sizes.contents import ARITHMETIC
from gqa_compiler.ir.sizes.polynomial import ONE, ZERO, Dims, Poly, product
from gqa_compiler.ir.sizes.rules import pad_widths, static
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

MAX_DEPTH = 80  # nodes between a value and its sources; anything deeper is run-time data
MAX_RUNS = 128  # stretches of equal values along an axis of a constant
MAX_LEVELS = 3  # distinct values in a constant mask
_WIDE_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)

_NEUTRAL = {"Add": 0, "Mul": 1, "And": 1, "Or": 0}
_ABSORBING = {"And": ZERO, "Or": ONE}


@dataclass
class Evaluator:
    tensors: Tensors
    case: Case
    integers_as_unknowns: bool = False  # run-time integers become symbols instead of `Read`s
    opaque: ir.Value | None = None  # is read, however it is computed
    _seen: dict[Place, Term] = field(default_factory=dict, init=False)
    _depth: int = field(default=0, init=False)

    def in_case(self, case: Case) -> Evaluator:
        return dataclasses.replace(self, case=case)

    def element(self, value: ir.Value, index: Dims) -> Term:
        """Where nothing can be derived, the answer is the element itself, which is always true."""
        if (value, index) not in self._seen:
            self._depth += 1
            try:
                term = self._derive(value, index)
            except Unproven:
                term = Read(value, index)
            self._depth -= 1
            is_integer = self.tensors.known(value)[0] in _WIDE_INTEGERS
            if self.integers_as_unknowns and is_integer and not isinstance(term, Poly):
                term = self.case.facts.unknown((value, index), signed=True)
            self._seen[value, index] = term
        return self._seen[value, index]

    def integer(self, value: ir.Value, index: Dims) -> Poly:
        if not isinstance(term := self.element(value, index), Poly):
            raise Unproven("an index depends on run-time data")
        return term

    def _derive(self, value: ir.Value, index: Dims) -> Term:
        dtype, node = self.tensors.dtype(value), value.producer()
        self.tensors.shape(value, len(index))
        if dtype != ir.DataType.STRING and (array := self.tensors.array(value)) is not None:
            return terms.constant_term(self._look_up(array, index), dtype)
        if node is None or value is self.opaque or self._depth > MAX_DEPTH:
            raise Unproven("the value is run-time data")
        if move := move_of(self.tensors, node):
            return self.element(*move(self, node, value, index))
        match operator(node):
            case "Shape":
                return self._entry(self.tensors.shape_read_by(node), index[0])
            case "ConstantOfShape":
                fill = node.attributes.get_tensor("value")
                if fill is not None and fill.size != 1:
                    raise Unproven("the fill is not one value")
                return terms.constant_term(0 if fill is None else fill.numpy().flat[0], dtype)
            case "Range":
                start_at, step = (sum(self.tensors.sizes(node.inputs[k]), ZERO) for k in (0, 2))
                return start_at + index[0] * step
            case "Trilu":
                offset = ZERO if optional(node, 1) is None else self.integer(operand(node, 1), ())
                above = index[-1] - index[-2] - offset
                kept = self.case.holds(above if node.attributes.get_int("upper", 1) else -above)
                return (
                    self.element(operand(node, 0), index) if kept else terms.constant_term(0, dtype)
                )
            case "Pad" if node.attributes.get_string("mode", "constant") == "constant":
                return self._padded(node, index)
            case name if name in terms.FUNCTIONS:
                return self._elementwise(node, index)
        raise Unproven("the operator is not analysed")

    @staticmethod
    def _entry(entries: Any, at: Poly) -> Any:
        if not 0 <= static(at) < len(entries):
            raise Unproven("an index is out of range")
        return entries[static(at)]

    def _look_up(self, array: NDArray[Any], index: Dims) -> Any:
        """Branches once for each stretch of equal values, along diagonals where it can."""
        if not index:
            return array
        if index[0].constant is not None:
            return self._look_up(self._entry(array, index[0]), index[1:])
        is_data = array.ndim == 1 and array.dtype.kind != "i" and len(np.unique(array)) > MAX_LEVELS
        if array.size == 0 or is_data:
            raise Unproven("the constant is no mask")
        if array.ndim == 2 and np.array_equal(array[1:, 1:], array[:-1, :-1]):
            diagonals = np.concatenate([array[:0:-1, 0], array[0]])
            return self._look_up(diagonals, (index[1] - index[0] + (len(array) - 1),))
        ends = np.flatnonzero((array[1:] != array[:-1]).any(tuple(range(1, array.ndim))))
        if len(ends) > MAX_RUNS:
            raise Unproven("the constant is irregular")
        row = next((end for end in ends if self.case.holds(-index[0] + int(end))), len(array) - 1)
        return self._look_up(array[row], index[1:])

    def _padded(self, node: ir.Node, index: Dims) -> Term:
        source, fill = operand(node, 0), optional(node, 2)
        widths = pad_widths(self.tensors, node)
        inner = tuple(at - before for at, (before, _) in zip(index, widths, strict=True))
        pairs = zip(inner, self.tensors.shape(source), strict=True)
        if all(self.case.holds(at) and self.case.holds(size - 1 - at) for at, size in pairs):
            return self.element(source, inner)
        return (
            terms.constant_term(0, self.tensors.dtype(source))
            if fill is None
            else self.element(fill, ())
        )

    def _elementwise(self, node: ir.Node, index: Dims) -> Term:
        name, result = node.op_type, self.tensors.shape(node.outputs[0])

        @functools.cache
        def argument(position: int) -> Term:
            value = operand(node, position)
            at = broadcast_index(self.case, self.tensors.shape(value), result, index)
            return self.element(value, at)

        if name == "Where" and isinstance(argument(0), Poly):
            return argument(1 if argument(0) == ONE else 2)
        if name in ("Max", "Min") and len(node.inputs) != 2:
            raise Unproven("only two operands are analysed")
        arguments = [argument(position) for position in range(len(node.inputs))]
        integers = [term for term in arguments if isinstance(term, Poly)]
        numbers = [number for term in arguments if (number := number_in(term)) is not None]
        dtype = self.tensors.dtype(node.outputs[0])
        if name == "Div" and not dtype.is_floating_point():
            if integers != arguments or not self.case.proves(*integers):
                raise Unproven("an integer division may round towards zero")
            return self.case.divmod(*integers)[0]
        if len(numbers) == len(arguments):
            return terms.fold(name, numbers, dtype)
        if integers == arguments:
            return self._on_integers(name, integers, dtype)
        if any(term.symbols for term in integers):
            raise Unproven("run-time data are combined with a size or an index")
        return _simplified(node, arguments)

    def _on_integers(self, name: str, integers: list[Poly], dtype: ir.DataType) -> Poly:
        if name == "Cast" and dtype == ir.DataType.BOOL:
            return ONE - ARITHMETIC["Equal"](self.case.facts, self.case.flag, integers[0], ZERO)
        if name == "Cast" and dtype in _WIDE_INTEGERS:
            return integers[0]
        if name not in ARITHMETIC or dtype not in (*_WIDE_INTEGERS, ir.DataType.BOOL):
            raise Unproven("the operator is not analysed on integers")
        return ARITHMETIC[name](self.case.facts, self.case.flag, *integers)


def scalar(tensors: Tensors, value: ir.Value | None) -> float | None:
    """The number in a floating-point tensor of one element, if it never changes."""
    shape = None if value is None else tensors.known(value)[1]
    if value is None or shape is None or product(shape) != ONE:
        return None
    term = Evaluator(tensors, Case(tensors.facts)).element(value, (ZERO,) * len(shape))
    return term if isinstance(term, float) else None


def _simplified(node: ir.Node, arguments: list[Term]) -> Term:
    name = node.op_type
    if name in _ABSORBING and _ABSORBING[name] in arguments:
        return _ABSORBING[name]
    if name in _NEUTRAL:
        for term, other in (arguments, arguments[::-1]):
            if number_in(term) == _NEUTRAL[name]:
                return other
    if name == "Where":
        test = made_by(node.inputs[0], "Cast")
        if test and test.inputs[0] is node.inputs[2] and isinstance(arguments[1], float):
            arguments[2] = 0.0  # `x.masked_fill(x.bool(), c)` keeps x only where it is zero
        if isinstance(arguments[1], Poly | float) and arguments[1] == arguments[2]:
            return arguments[1]
    return Applied(node, tuple(arguments))
