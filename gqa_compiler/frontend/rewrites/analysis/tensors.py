"""The type and symbolic shape of every value, and the contents of those that hold sizes.

Exporters get inner declarations wrong, so one is believed only where nothing can be inferred.
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from gqa_compiler.frontend.conversion.operand_axes import axis_names
from gqa_compiler.frontend.rewrites.analysis.elements import Evaluator
from gqa_compiler.frontend.rewrites.analysis.facts import Case, Facts, Unproven
from gqa_compiler.frontend.rewrites.analysis.inference import infer
from gqa_compiler.frontend.rewrites.analysis.nodes import operator
from gqa_compiler.frontend.rewrites.analysis.polynomial import Dims, Poly, Symbol, product

MAX_VECTOR = 16  # elements in a tensor that may hold a shape, axes or pads


class Tensors:
    def __init__(self, model: ir.Model, *, inputs_may_be_fed: bool) -> None:
        """`inputs_may_be_fed`: an initializer that is also an input is only a default."""
        self.facts = Facts(len(model.graph))
        self._graph = model.graph
        self.opset = model.opset_imports[""]
        self._inputs_may_be_fed = inputs_may_be_fed and model.ir_version >= 4
        self.malformed: dict[ir.Node, str] = {}  # nothing is known of their outputs
        self.believed: set[ir.Value] = set()  # their rank and constant sizes are as declared
        self._dtypes: dict[ir.Value, ir.DataType | None] = {}
        self._shapes: dict[ir.Value, Dims | None] = {}
        self._integers: dict[ir.Value, Dims | None] = {}
        self._axes: dict[Poly, list[tuple[ir.Value, int]]] = {}
        for value in (*model.graph.inputs, *model.graph.initializers.values()):
            self.add_leaf(value)
        for node in model.graph:
            self.add(node)

    def add_leaf(self, value: ir.Value) -> None:
        """Records a graph input or a constant."""
        if (tensor := self.constant(value)) is not None:
            self._record(value, tensor.dtype, tuple(map(Poly.of, tensor.shape.numpy())))
        elif value.shape is None:
            self._record(value, value.dtype, None)
        else:
            shape = tuple(self.declared(value, axis) for axis in range(len(value.shape)))
            self._record(value, value.dtype, shape)

    def add(self, node: ir.Node) -> None:
        if node.op_type == "Constant" and self.constant(node.outputs[0]) is not None:
            self.add_leaf(node.outputs[0])
            return
        graphs = [
            a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH
        ]
        for graph in graphs:
            for value in (*graph.inputs, *graph.initializers.values()):
                self.add_leaf(value)
            for inner in graph:
                # What any other node requires would hold only if its branch runs.
                if operator(inner) in ("Constant", "Identity"):
                    self.add(inner)
        self.facts.checker = node
        try:
            results = infer(self, node)
        except Unproven as fault:
            self.malformed[node] = str(fault)
            return
        finally:
            self.facts.checker = None
        for value, (dtype, shape) in zip(node.outputs, results, strict=True):
            self._record(value, dtype, shape)
        if operator(node) == "If":
            for output, *options in zip(node.outputs, *(g.outputs for g in graphs), strict=False):
                self._merge(output, options)

    def _merge(self, output: ir.Value, options: list[ir.Value]) -> None:
        """What the branches of an If agree on, such as the width of Phi-3's rotary tables."""
        known = [self.known(option) for option in options]
        shapes = [shape for _, shape in known if shape is not None]
        if len(shapes) == len(options) and len(set(map(len, shapes))) == 1:
            shape = tuple(
                sizes[0] if len(set(sizes)) == 1 else self.facts.unknown((output.producer(), sizes))
                for sizes in zip(*shapes, strict=True)
            )
            self._record(output, known[0][0], shape)

    def _record(self, value: ir.Value, dtype: ir.DataType | None, shape: Dims | None) -> None:
        self._dtypes[value], self._shapes[value] = dtype, shape
        for axis, size in enumerate(shape or ()):
            if size.symbols and value.graph is self._graph:
                self._axes.setdefault(size, []).append((value, axis))

    def declared(self, value: ir.Value, axis: int) -> Poly:
        """A size as the file declares it. Axes of one name have one size."""
        dim = None if value.shape is None else value.shape[axis]
        if isinstance(dim, int) and dim >= 0:
            return Poly.of(dim)
        if (name := axis_names(value)[axis]) is not None:
            return Poly.of(Symbol(" ".join(filter(None, [repr(name[0]), name[1]]))))
        return self.facts.unknown((value, axis))

    def element_behind(self, symbol: Symbol) -> tuple[ir.Value, Dims] | None:
        """The run-time integer that a symbol stands for."""
        match self.facts.key_of(symbol):
            case (ir.Value() as value, tuple(index)):
                return value, index
        return None

    def axes_of_size(self, size: Poly) -> list[tuple[ir.Value, int]]:
        """Where a symbolic size can be read from, graph inputs first."""
        return self._axes.get(size, [])

    def constant(self, value: ir.Value) -> ir.TensorProtocol | None:
        if value.is_graph_input() and self._inputs_may_be_fed:
            return None
        try:
            return ir.convenience.get_const_tensor(value)
        except (TypeError, ValueError):  # a Constant node that is sparse or malformed
            return None

    def array(self, value: ir.Value) -> NDArray[Any] | None:
        tensor = self.constant(value)
        return None if tensor is None else tensor.numpy()

    def known(self, value: ir.Value) -> tuple[ir.DataType | None, Dims | None]:
        return self._dtypes.get(value), self._shapes.get(value)

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        if value is None or (dtype := self._dtypes.get(value)) is None:
            raise Unproven("the type of an input is unknown")
        return dtype

    def shape(self, value: ir.Value | None, rank: int | None = None) -> Dims:
        if value is None or (shape := self._shapes.get(value)) is None:
            raise Unproven("the rank of an input is unknown")
        if rank not in (None, len(shape)):
            raise Unproven(f"an input has {len(shape)} axes where {rank} are expected")
        return shape

    def vector(self, value: ir.Value | None) -> Dims | None:
        """The contents of an integer scalar or short vector. Run-time data are unknowns."""
        if value is None:
            return None
        if value not in self._integers:
            self._integers[value] = self._evaluate_vector(value)
        return self._integers[value]

    def _evaluate_vector(self, value: ir.Value) -> Dims | None:
        dtype, shape = self.known(value)
        if dtype not in (ir.DataType.INT32, ir.DataType.INT64) or shape is None or len(shape) > 1:
            return None
        count = product(shape).constant
        if count is None or count > MAX_VECTOR:
            return None
        evaluator = Evaluator(self, Case(self.facts), integers_as_unknowns=True)
        return tuple(evaluator.integer(value, (Poly.of(k),) * len(shape)) for k in range(count))

    def integers(self, value: ir.Value | None) -> Dims:
        if (contents := self.vector(value)) is None:
            raise Unproven("a size depends on run-time data")
        return contents

    def scalar(self, value: ir.Value | None) -> float | None:
        """The number in a floating-point tensor of one element, if it never changes."""
        shape = None if value is None else self.known(value)[1]
        if value is None or shape is None or product(shape).constant != 1:
            return None
        term = Evaluator(self, Case(self.facts)).element(value, (Poly.of(0),) * len(shape))
        return term if isinstance(term, float) else None
