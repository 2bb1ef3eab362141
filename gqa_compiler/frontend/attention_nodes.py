"""Reads a model's attention nodes as they stand, whatever the other operators are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir
from tvm import relax
from tvm.ir import Expr, Var

from gqa_compiler.attention.node_form import Attribute, NodeForm
from gqa_compiler.attention.onnx_form import QK_OUTPUT_MODES
from gqa_compiler.attention.spec import INPUTS, OUTPUTS, PAGED_INPUTS, AttentionSpec
from gqa_compiler.frontend.conversion.declarations import numpy_name
from gqa_compiler.frontend.conversion.nodes import attribute_values, node_name
from gqa_compiler.frontend.conversion.registry import node_faults
from gqa_compiler.frontend.converters import paged_attention
from gqa_compiler.frontend.converters.attention import DEFAULTS, read_spec
from gqa_compiler.frontend.rewrites.driver import DEFAULT_OPSET
from gqa_compiler.ir.extents import tensor_type
from gqa_compiler.ir.onnx_nodes import GQA, PAGED, operator
from gqa_compiler.ir.sizes.axis_names import axis_roles
from gqa_compiler.ir.sizes.inference import infer_shapes
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import GqaError, Problem, UnsupportedModelError

_OWN_EPSILONS = ("q_norm_epsilon", "k_norm_epsilon")  # left out, each is qk_norm_epsilon


def read_attention_nodes(model: ir.Model) -> dict[ir.Node, NodeForm]:
    """Includes the nodes of subgraphs. Raises unless every one can be compiled."""
    nodes = [node for node in model.graph.all_nodes() if operator(node) in (GQA, PAGED)]
    if not nodes:
        raise GqaError(
            "The model has no GroupQueryAttention node to compile. `gqac fuse` rewrites other "
            "forms of attention as one."
        )
    if len(set(map(operator, nodes))) > 1:
        raise GqaError("Attention alone cannot be compiled for both GQA and PagedAttention nodes.")
    model.opset_imports.setdefault("", DEFAULT_OPSET)
    tensors = infer_shapes(model)
    forms, problems = {}, []
    for node in nodes:
        faults = node_faults(node, tensors.opset)
        try:
            if not faults:
                forms[node] = _form(node, tensors)
        except GqaError as error:
            faults.append(str(error))
        problems += [Problem(node_name(node), operator(node), fault) for fault in faults]
    if problems:
        raise UnsupportedModelError(problems)
    return forms


def names_by_spec(forms: Mapping[ir.Node, NodeForm]) -> dict[AttentionSpec, list[str]]:
    names: dict[AttentionSpec, list[str]] = {}
    for node, form in forms.items():
        names.setdefault(form.spec, []).append(node_name(node))
    return names


def _wires(roles: Iterable[str], values: Iterable[ir.Value | None]) -> dict[str, ir.Value]:
    return {role: v for role, v in zip(roles, values, strict=False) if v is not None and v.name}


def _form(node: ir.Node, tensors: Tensors) -> NodeForm:
    is_paged = operator(node) == PAGED
    inputs, outputs = (
        _wires(PAGED_INPUTS if is_paged else INPUTS, node.inputs),
        _wires(OUTPUTS, node.outputs),
    )
    # An operator that nobody knows may leave the query without a type. These share it.
    alike = [(inputs | outputs).get(role) for role in ("query", "key", "cos_cache", "output")]
    float_type = next(filter(None, (_dtype(value, tensors) for value in alike if value)), None)
    if float_type is None:
        raise GqaError("the type of query is unknown: declare it, or that of the output")
    operands = {
        role: _operand(role, _dtype(value, tensors) or float_type, _dims(role, value, tensors))
        for role, value in inputs.items()
    }
    known = paged_attention.DEFAULTS if is_paged else DEFAULTS
    given = attribute_values(node, known)
    spec = (
        paged_attention.read_spec(node, operands) if is_paged else read_spec(node, given, operands)
    )
    if "output_qk" in outputs:
        # Even if this graph ignores it: the library cannot see who reads a node's outputs.
        spec = replace(spec, qk_output=QK_OUTPUT_MODES[given["qk_output"]])
    defaults = known | dict.fromkeys(_OWN_EPSILONS, given["qk_norm_epsilon"])
    given = attribute_values(node, defaults)
    attributes = tuple(Attribute(name, given[name], x) for name, x in defaults.items())
    return NodeForm(spec, attributes, frozenset(inputs), frozenset(outputs))


def _dtype(value: ir.Value, tensors: Tensors) -> ir.DataType | None:
    return tensors.known(value)[0] or value.dtype


def _dims(role: str, value: ir.Value, tensors: Tensors) -> list[int | None]:
    """The static sizes: as inferred, or else as declared."""
    declared = [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape or []]
    inferred = [size.constant for size in tensors.known(value)[1] or ()]
    if len(inferred) != len(declared):
        return inferred or declared
    pairs = zip(inferred, declared, strict=True)
    return [a if a is not None else b for a, b in pairs] or [None] * len(axis_roles(role))


def _operand(role: str, dtype: ir.DataType, dims: list[int | None]) -> Expr:
    shape = [Var("unknown", "int64") if dim is None else dim for dim in dims]
    return relax.Var(role, tensor_type(shape, numpy_name(dtype)))
