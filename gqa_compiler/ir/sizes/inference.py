"""Infers the shapes of a whole graph: by our own rule where there is one, else by ONNX's.

Exporters get inner declarations wrong, so one is believed only where nothing can be inferred.
"""

from __future__ import annotations

import contextlib
from typing import Any

import onnx
import onnx_ir as ir

from gqa_compiler.ir.onnx_nodes import operator, optional
from gqa_compiler.ir.sizes.contents import constants_in
from gqa_compiler.ir.sizes.contrib_rules import CONTRIB_RULES
from gqa_compiler.ir.sizes.facts import Facts
from gqa_compiler.ir.sizes.polynomial import Dims, Poly
from gqa_compiler.ir.sizes.rules import RULES
from gqa_compiler.ir.sizes.tensors import Tensors
from gqa_compiler.support.errors import Unproven

Known = tuple[ir.DataType | None, Dims | None]
# Which input has the outputs' type, for operators that ONNX does not define. The default is 0.
_TYPED_LIKE = {"com.microsoft.GatherBlockQuantized": 2}
# The attributes of those operators that the passes read.
_ATTRIBUTE_TYPES = {
    **dict.fromkeys(("epsilon", "mask_filter_value", "scale"), ir.AttributeType.FLOAT),
    **dict.fromkeys(
        (
            "N", "axis", "bits", "do_rotary", "gather_axis", "interleaved", "is_packed_batching",
            "kv_num_heads", "num_heads", "rotary_embedding_dim", "unidirectional",
            "channels_last", "mrope_layout", "q_num_heads", "state_channels_last",
        ),
        ir.AttributeType.INT,
    ),
    "mrope_section": ir.AttributeType.INTS,
}  # fmt: skip


def infer_shapes(model: ir.Model, *, inputs_may_be_fed: bool = False) -> Tensors:
    tensors = Tensors(model, Facts(len(model.graph)), inputs_may_be_fed=inputs_may_be_fed)
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        add_leaf(tensors, value)
    for node in model.graph:
        add_node(tensors, node)
    return tensors


def add_leaf(tensors: Tensors, value: ir.Value) -> None:
    """Records a graph input or a constant."""
    if (tensor := tensors.constant(value)) is not None:
        tensors.record(value, tensor.dtype, tuple(map(Poly.of, tensor.shape.numpy())))
    elif value.shape is None:
        tensors.record(value, value.dtype, None)
    else:
        shape = tuple(tensors.declared(value, axis) for axis in range(len(value.shape)))
        tensors.record(value, value.dtype, shape)


def add_node(tensors: Tensors, node: ir.Node) -> None:
    if node.op_type == "Constant" and tensors.constant(node.outputs[0]) is not None:
        add_leaf(tensors, node.outputs[0])
        return
    graphs = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    for graph in graphs:
        for value in (*graph.inputs, *graph.initializers.values()):
            add_leaf(tensors, value)
        for inner in graph:
            # What any other node requires would hold only if its branch runs.
            if operator(inner) in ("Constant", "Identity"):
                add_node(tensors, inner)
    tensors.facts.checker = node
    try:
        results = _infer(tensors, node)
    except Unproven as fault:
        tensors.malformed[node] = str(fault)
        return
    finally:
        tensors.facts.checker = None
    for value, (dtype, shape) in zip(node.outputs, results, strict=True):
        tensors.record(value, dtype, shape)
    if operator(node) == "If":
        for output, *options in zip(node.outputs, *(g.outputs for g in graphs), strict=False):
            _merge(tensors, output, options)


def _merge(tensors: Tensors, output: ir.Value, options: list[ir.Value]) -> None:
    """What the branches of an If agree on, such as the width of Phi-3's rotary tables."""
    known = [tensors.known(option) for option in options]
    shapes = [shape for _, shape in known if shape is not None]
    if len(shapes) == len(options) and len(set(map(len, shapes))) == 1:
        shape = tuple(
            sizes[0] if len(set(sizes)) == 1 else tensors.facts.unknown((output.producer(), sizes))
            for sizes in zip(*shapes, strict=True)
        )
        tensors.record(output, known[0][0], shape)


def _infer(tensors: Tensors, node: ir.Node) -> list[Known]:
    """Raises `Unproven` for a node whose inputs or attributes its operator does not allow."""
    rule = RULES.get(operator(node)) or CONTRIB_RULES.get(operator(node))
    try:
        results = _ask_onnx(tensors, node)
    except onnx.defs.SchemaError:
        for name, attribute in node.attributes.items():
            if rule and attribute.type != _ATTRIBUTE_TYPES.get(name, attribute.type):
                raise Unproven(f"the attribute {name!r} has the wrong type") from None
        like = optional(node, _TYPED_LIKE.get(operator(node), 0))
        dtype = tensors.known(like)[0] if rule and like is not None else None
        results = [(dtype or value.dtype, _declared(tensors, value)) for value in node.outputs]
    except onnx.checker.ValidationError as error:
        raise Unproven(str(error).partition("\n")[0]) from error
    except (onnx.shape_inference.InferenceError, ValueError):
        return [(value.dtype, _declared(tensors, value)) for value in node.outputs]
    if rule is not None:
        with contextlib.suppress(Unproven):
            shapes = rule(tensors, node)
            for position, value in enumerate(node.outputs):
                if position < len(shapes):
                    results[position] = (results[position][0], shapes[position])
                elif value in tensors.believed:
                    results[position] = (results[position][0], None)
                tensors.believed.discard(value)
    return results


def _declared(tensors: Tensors, value: ir.Value) -> Dims | None:
    """The rank and the constant sizes only: the names of inner sizes are often wrong."""
    if value.shape is None:
        return None
    tensors.believed.add(value)
    return tuple(
        Poly.of(dim)
        if isinstance(dim, int) and dim >= 0
        else tensors.facts.unknown((value, axis, "size"))
        for axis, dim in enumerate(value.shape)
    )


def _ask_onnx(tensors: Tensors, node: ir.Node) -> list[Known]:
    """ONNX carries named sizes through most operators, so each polynomial is given a name."""
    schema = onnx.defs.get_schema(node.op_type, tensors.opset, node.domain)
    declared: dict[str, Any] = dict(schema.attributes)  # ONNX's stubs leave out the enum's value
    for name, attribute in node.attributes.items():
        if name in declared and attribute.type != declared[name].type.value:
            raise Unproven(f"the attribute {name!r} has the wrong type")
    if any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values()):
        raise ValueError("subgraphs are not analysed")
    names: dict[Poly, str] = {}

    def named(size: Poly) -> int | str | None:
        return names.setdefault(size, str(len(names))) if size.symbols else size.constant

    types, contents = {}, {}
    inputs = ["" if value is None else f"in{k}" for k, value in enumerate(node.inputs)]
    for name, value in zip(inputs, node.inputs, strict=True):
        if value is None:
            continue
        dtype, shape = tensors.known(value)
        if dtype is None:
            raise ValueError("an input has no type")
        dims = None if shape is None else list(map(named, shape))
        types[name] = onnx.helper.make_tensor_type_proto(dtype, dims)
        known = tensors.contents(value)
        if known is not None and (array := constants_in(known)) is not None:
            contents[name] = onnx.numpy_helper.from_array(array.astype(dtype.numpy()))
    outputs = [f"out{k}" for k in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    opsets = [onnx.helper.make_opsetid(node.domain, tensors.opset)]
    inferred = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, contents, opset_imports=opsets
    )
    sizes = {name: size for size, name in names.items()}

    def read(value: ir.Value, found: onnx.TypeProto.Tensor) -> Known:
        dtype = ir.DataType(found.elem_type) if found.elem_type else None
        if not found.HasField("shape"):
            return dtype, _declared(tensors, value)
        return dtype, tuple(
            Poly.of(dim.dim_value)
            if dim.HasField("dim_value")
            else sizes.get(dim.dim_param) or tensors.facts.unknown((value, axis, "size"))
            for axis, dim in enumerate(found.shape.dim)
        )

    return [
        read(value, inferred.get(name, onnx.TypeProto()).tensor_type)
        for name, value in zip(outputs, node.outputs, strict=True)
    ]
