"""Writes what the rewrites assume into the graph, so that a run that breaks it fails.

The importer turns a check into a test of the sizes before the run. In ONNX Runtime it is a Gather
whose index is then out of range, and whose name, which the error quotes, gives the reason.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from gqa_compiler.frontend.rewrites.editing.builder import Builder
from gqa_compiler.ir.sizes.facts import Constraint, Definition
from gqa_compiler.ir.sizes.polynomial import Poly, Symbol
from gqa_compiler.ir.sizes.tensors import Element, Tensors
from gqa_compiler.support.errors import BELIEVED, CHECK, GqaError, Unproven


class Checks:
    def __init__(self, model: ir.Model, tensors: Tensors, build: Builder, stock: bool) -> None:
        self._graph, self._tensors, self._build, self._stock = model.graph, tensors, build, stock
        self._results: dict[ir.Value, ir.Value] = {}  # by the condition that fails the run
        self._symbols: dict[Symbol, ir.Value] = {}
        self.rely_on_sizes = False

    def add(self, fails: ir.Value, message: str, *values: Poly, when_copying: bool = False) -> None:
        """The run fails if any element is true. `when_copying` exempts a run that is in place."""
        build = self._build
        if fails in self._results:
            return
        index = build.cast(fails, ir.DataType.INT64)
        if self._stock:
            node = build.node("Gather", [build.constant([0], ir.DataType.INT32), index])
            node.name = f"{node.name}: {message.format(*(f'({value})' for value in values))}"
            self._results[fails] = build.op("ReduceSum", node.outputs[0], keepdims=0)
        else:
            parts = (build.unsqueeze(part, 0) for part in (index, *map(self._size, values)))
            node = build.node("Concat", list(parts), attributes={"axis": 0})
            node.meta[CHECK] = message, when_copying
            self._results[fails] = node.outputs[0]

    @contextlib.contextmanager
    def on_success(self) -> Iterator[None]:
        """A rewrite that gives up leaves no check of data behind."""
        before = dict(self._results)
        try:
            yield
        except Unproven:
            self._results = before
            raise

    def written(self) -> list[ir.Value]:
        """Writes each constraint that no remaining node checks. Returns every check's result."""
        facts = self._tensors.facts
        while self.rely_on_sizes and facts.constraints:
            live = _needed([*self._graph.outputs, *self._results.values()])
            due = [entry for entry in facts.constraints if entry.checker not in live]
            facts.constraints = [entry for entry in facts.constraints if entry.checker in live]
            if not due:
                break
            for constraint in due:
                self._write(constraint)
        return list(self._results.values())

    def check_declarations(self) -> None:
        """The importer does so by itself. ONNX Runtime believes inner shapes, but no names."""
        for value in self._tensors.believed:
            value.meta[BELIEVED] = True
        if not self._stock:
            return
        build, known = self._build, self._tensors.known
        inputs = [value for value in self._graph.inputs if known(value)[1]]
        sizes = [size for value in inputs for size in self._tensors.shape(value)]
        firsts = [sizes.index(size) if size.symbols else k for k, size in enumerate(sizes)]
        if firsts != list(range(len(sizes))):
            actual = build.op("Concat", *(build.op("Shape", value) for value in inputs), axis=0)
            same = build.op("Equal", actual, build.op("Gather", actual, firsts))
            self.add(build.op("Not", same), "input axes of one name must have one size")

    def _write(self, constraint: Constraint) -> None:
        joined = self._build.joined
        broken = (
            joined("Or", (self._build.op("Less", self._size(part), 0) for part in option))
            for option in constraint.options
        )
        try:
            self.add(joined("And", broken), constraint.message, *constraint.values)
        except Unproven as reason:
            message = constraint.message.format(*constraint.values)
            raise GqaError(f"No run could tell whether {message}: {reason}.") from None

    def _size(self, size: Poly) -> ir.Value:
        """From the inputs where it can, so that no mask is computed only for its shape."""
        for symbol in self._tensors.facts.in_order(size, self._symbols):
            self._symbols[symbol] = self._symbol(symbol)
        return self._build.polynomial(size, self._symbols.__getitem__)

    def _symbol(self, symbol: Symbol) -> ir.Value:
        build = self._build
        match self._tensors.facts.meanings.get(symbol):
            case Definition(operation, operands):
                return self._derived(operation, *map(self._size, operands))
            case Element(tensor, offset):
                element = build.op("Gather", build.op("Reshape", tensor, [-1]), offset)
                return build.cast(element, ir.DataType.INT64)
        return build.size(Poly.of(symbol))

    def _derived(self, operation: str, first: ir.Value, *rest: ir.Value) -> ir.Value:
        op = self._build.op
        match operation:
            case "choose":
                return op("Where", op("Less", first, 0), rest[1], rest[0])
            case "broadcast":
                return op("Where", op("Equal", first, 1), rest[0], first)
            case "floor" | "truncate":
                divisor = op("Where", op("Equal", rest[0], 0), 1, rest[0])
                whole = op("Sub", first, op("Mod", first, divisor))
                return op("Div", whole if operation == "floor" else first, divisor)
        return first


def _needed(values: list[ir.Value]) -> set[ir.Node]:
    pending, seen = [value.producer() for value in values], set[ir.Node]()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += node.predecessors()
    return seen
