"""Converts an ONNX graph to one Relax function, or lists all that stands in the way."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from tvm import IRModule, relax
from tvm.ir import Expr, Var

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.frontend import converters
from gqa_compiler.frontend.conversion.constants import fold_constants, fold_sizes
from gqa_compiler.frontend.conversion.context import Context, Sizes, Value
from gqa_compiler.frontend.conversion.declarations import (
    declared,
    declared_shape,
    element_type,
    name_of,
)
from gqa_compiler.frontend.conversion.nodes import node_name, wired
from gqa_compiler.frontend.conversion.registry import CONVERTERS, node_faults, type_faults
from gqa_compiler.frontend.converters.division import refuse_zero_divisor
from gqa_compiler.ir.extents import dtype_of, shape_of, tensor_type
from gqa_compiler.ir.module import MAIN, AttentionNodes, info_of, with_info
from gqa_compiler.ir.onnx_nodes import is_used, operator
from gqa_compiler.support.discovery import import_all
from gqa_compiler.support.errors import BELIEVED, CHECK, GqaError, Problem, UnsupportedModelError

import_all(converters.__name__)

MAX_INNER_RANK = 16  # GQA_MAX_RANK in gqa_model.h
_MEDIA = {"pixel_values": "vision", "input_features": "audio", "input_values": "audio"}
MISFIT = "these inputs and attributes do not fit the operator:"


class ImportFailedError(UnsupportedModelError):
    """Also has the attention nodes that were read, for `inspect`."""

    def __init__(
        self, problems: Sequence[Problem], attention: AttentionNodes | None = None
    ) -> None:
        super().__init__(problems)
        self.attention = attention or {}


def import_function(model: ir.Model, module: IRModule, entry: str = MAIN) -> IRModule:
    """Adds the graph to a module, as an entry function."""
    return _Importer(model, module).run(entry)


class _Importer:
    def __init__(self, model: ir.Model, module: IRModule) -> None:
        self.graph, self.info = model.graph, info_of(module)
        self.context = Context(model, module)
        self.producers: dict[Var, Sequence[str]] = {}
        self.problems: list[Problem] = []
        # As in ONNX Runtime, an input that has an initializer is a constant.
        self.inputs = [value for value in self.graph.inputs if value.const_value is None]

    def run(self, entry: str) -> IRModule:
        context, parameters = self.context, self._declare()
        with context.builder.function(entry, parameters):
            with context.builder.dataflow():
                for node in self.graph:
                    self._import(node)
                result = context.builder.emit_output(relax.Tuple(self._outputs()))
            context.builder.emit_func_output(result)
        for size, number in context.facts.fixed.items():
            if (variable := context.lowering.variable(size)) is not None:
                context.interface.derived[variable] = number
        if self.problems:
            raise ImportFailedError([*self._media_inputs(), *self.problems], context.attention)
        module = context.builder.get()
        return with_info(
            module,
            interfaces={**self.info.interfaces, entry: context.interface},
            origins={**self.info.origins, **self._origins(module[entry])},
            attention=self.info.attention or context.attention,
        )

    def _media_inputs(self) -> list[Problem]:
        """Such a graph is refused only for its nodes, but this says why they are missing."""
        names = [name for value in self.inputs if (name := str(value.name)) in _MEDIA]
        return [Problem(n, "input", f"{_MEDIA[n]} encoders are out of scope") for n in names]

    def _origins(self, function: relax.Function) -> dict[Var, Sequence[str]]:
        """A node's bindings are those that lead up to its outputs."""
        origins: dict[Var, Sequence[str]] = {}
        nodes: Sequence[str] = ()
        for binding in reversed(list(function.body.blocks[0].bindings)):
            origins[binding.var] = nodes = self.producers.get(binding.var, nodes)
        return origins

    def _declare(self) -> list[Expr]:
        context, parameters = self.context, []
        for name, value in self.graph.initializers.items():
            try:
                assert value.const_value is not None
                context.record(value, value.const_value.numpy())
            except (TypeError, ValueError) as error:
                self.problems.append(Problem(name, "initializer", str(error)))
        for value in self.inputs:
            try:
                self._record_as_declared(value)
            except GqaError as error:
                self.problems.append(Problem(value.name or "", "input", str(error)))
                continue
            parameters.append(context.values[value])
            context.interface.inputs.append(declared(value, dtype_of(parameters[-1])))
        return parameters

    def _record_as_declared(self, value: ir.Value) -> None:
        context, dtype = self.context, element_type(value)
        shape = context.extents(declared_shape(context.tensors, value))
        context.record(value, relax.Var(value.name, tensor_type(shape, dtype)))

    def _import(self, node: ir.Node) -> None:
        context = self.context
        name = node_name(node)
        context.subject = f"{node.op_type} {name!r}"
        faults = node_faults(node, context.opset)
        missing = [v for v in node.inputs if v is not None and v.name and v not in context.values]
        faults += [f"nothing produces its input {v.name!r}" for v in missing if _is_undefined(v)]
        if not faults and not missing:
            try:
                self._convert(node)
                context.add_requirements(context.subject)
                return
            except GqaError as error:
                faults.append(str(error))
            except np.exceptions.AxisError as error:
                faults.append(f"axis {error.axis} is outside a tensor of rank {error.ndim}")
            except Exception:  # TVM and NumPy refuse a node with any kind of exception.
                logging.getLogger(__name__).debug("%s failed", context.subject, exc_info=True)
                faults.append(f"{MISFIT} {self._operands(node)}")
        self.problems += [Problem(name, operator(node), fault) for fault in faults]
        context.facts.constraints.clear()
        self._stand_in(node)

    def _operands(self, node: ir.Node) -> str:
        parts = []
        for index in _given(node):
            value = self.context.value(node, index)
            array = value.elements if isinstance(value, Sizes) else value
            shape = array.shape if isinstance(array, np.ndarray) else shape_of(array)
            part = f"{self.context.dtype(node, index)}[{', '.join(map(str, shape))}]"
            is_short = isinstance(value, np.ndarray) and value.size <= MAX_INNER_RANK
            parts.append(f"{part} = {np.asarray(value).tolist()}" if is_short else part)
        parts += [f"{name}={a.value!s:.80}" for name, a in node.attributes.items()]
        return "; ".join(parts)

    def _convert(self, node: ir.Node) -> None:
        context = self.context
        dtypes = {index: context.dtype(node, index) for index in _given(node)}
        if faults := type_faults(node, context.opset, dtypes):
            raise GqaError("; ".join(faults))
        refuse_zero_divisor(context, node)
        if CHECK in node.meta:
            self._add_check(node)
            return
        result: Value | None = fold_constants(context, node)
        if result is None:
            result = fold_sizes(context, node)
        if result is None:
            result = CONVERTERS[node.domain, node.op_type].convert(context, node)
        results = list(result) if isinstance(result, list) else [result]
        for index, output in enumerate(node.outputs):
            if is_used(output):
                if index >= len(results) or results[index] is None:
                    raise GqaError(f"output {index} ({output.name!r}) is not supported")
                context.record(output, self._settled(results[index]))
                if isinstance(value := context.values[output], Var):
                    self.producers.setdefault(value, [node_name(node)])
                if output.meta.get(BELIEVED):
                    self._check_declaration(output)

    def _settled(self, value: Value) -> Value:
        if isinstance(value, np.ndarray | Sizes):
            return value
        tensor = value if isinstance(value, relax.Var) else self.context.emit(value)
        if not isinstance(tensor.ty.shape, relax.ShapeExpr):
            raise GqaError("its output's shape does not follow from the shapes of the inputs")
        if tensor.ty.ndim > MAX_INNER_RANK:
            raise GqaError(
                f"its output has rank {tensor.ty.ndim}, above the limit of {MAX_INNER_RANK}"
            )
        return tensor

    def _add_check(self, node: ir.Node) -> None:
        context, (message, when_copying) = self.context, node.meta[CHECK]
        context.subject = "The inputs do not fit together"
        flag, *values = (context.sizes_in(node, i, "a size")[0] for i in range(len(node.inputs)))
        in_place = [(-context.lowering.copies_cache,)] if when_copying else []
        context.facts.check(((-flag,), *in_place), message, *values)

    def _check_declaration(self, output: ir.Value) -> None:
        context = self.context
        tensor, dims = context.tensor_of(output), declared(output, "").shape
        shape = shape_of(tensor)
        sizes = [dim if isinstance(dim, int) else n for dim, n in zip(dims, shape, strict=False)]
        context.conform(
            tensor, sizes + [0] * (len(dims) - len(shape)), f"the declared {output.name!r}"
        )

    def _stand_in(self, node: ir.Node) -> None:
        """Where the file declares a failed node's outputs, the nodes after it are checked too."""
        for output in node.outputs:
            try:
                self._record_as_declared(output)
            except GqaError:
                self.context.values.pop(output, None)

    def _outputs(self) -> list[Expr]:
        context, outputs = self.context, []
        for value in self.graph.outputs:
            if value in context.values:
                outputs.append(context.tensor_of(value))
                info = self._described(value, dtype_of(outputs[-1]))
                context.interface.outputs.append(info)
                if value.dtype is not None and value.dtype != ir.DataType.from_numpy(
                    np.dtype(info.dtype)
                ):
                    reason = (
                        f"it is declared {value.dtype.name.lower()}, but computed as {info.dtype}"
                    )
                    self.problems.append(Problem(info.name, "output", reason))
            elif _is_undefined(value):
                self.problems.append(Problem(value.name or "", "output", "nothing produces it"))
        return outputs

    def _described(self, value: ir.Value, dtype: str) -> TensorInfo:
        """As in ONNX Runtime, what the file leaves unnamed is filled in where it is known."""
        info = declared(value, dtype)
        computed = list(map(name_of, self.context.tensors.shape(value)))
        given = [None] * len(computed) if value.shape is None else info.shape
        if len(given) != len(computed):
            return info
        dims = [b if a is None else a for a, b in zip(given, computed, strict=True)]
        return replace(info, shape=dims, declared_shape=dims)


def _given(node: ir.Node) -> list[int]:
    return [index for index in range(len(node.inputs)) if wired(node.inputs, index) is not None]


def _is_undefined(value: ir.Value) -> bool:
    return value.producer() is None and not value.is_graph_input() and not value.is_initializer()
