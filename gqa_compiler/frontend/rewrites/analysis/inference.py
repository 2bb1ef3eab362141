"""The types and shapes of one node's outputs: our own rule where there is one, else ONNX's."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from gqa_compiler.frontend.rewrites.analysis.facts import Unproven
from gqa_compiler.frontend.rewrites.analysis.nodes import operator, optional
from gqa_compiler.frontend.rewrites.analysis.polynomial import Dims, Poly
from gqa_compiler.frontend.rewrites.analysis.shape_rules import RULES

if TYPE_CHECKING:
    from gqa_compiler.frontend.rewrites.analysis.tensors import Tensors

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
        ),
        ir.AttributeType.INT,
    ),
}  # fmt: skip


def infer(tensors: Tensors, node: ir.Node) -> list[Known]:
    """Raises `Unproven` for a node whose inputs or attributes its operator does not allow."""
    rule = RULES.get(operator(node))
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
        Poly.of(dim) if isinstance(dim, int) and dim >= 0 else tensors.facts.unknown((value, axis))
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
    sizes: dict[str, Poly] = {}
    types, contents = {}, {}
    inputs = ["" if value is None else f"in{k}" for k, value in enumerate(node.inputs)]
    for name, value in zip(inputs, node.inputs, strict=True):
        if value is None:
            continue
        dtype, shape = tensors.known(value)
        if dtype is None:
            raise ValueError("an input has no type")
        sizes |= {str(size): size for size in shape or ()}
        dims = None if shape is None else [str(s) if s.symbols else s.constant for s in shape]
        types[name] = onnx.helper.make_tensor_type_proto(dtype, dims)
        vector = tensors.vector(value)
        if vector is not None and not any(entry.symbols for entry in vector):
            array = np.array([entry.constant for entry in vector]).astype(dtype.numpy())
            contents[name] = onnx.numpy_helper.from_array(array if shape else array.reshape(()))
    outputs = [f"out{k}" for k in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    opsets = [onnx.helper.make_opsetid(node.domain, tensors.opset)]
    inferred = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, contents, opset_imports=opsets
    )

    def read(value: ir.Value, found: onnx.TypeProto.Tensor) -> Known:
        dtype = ir.DataType(found.elem_type) if found.elem_type else None
        if not found.HasField("shape"):
            return dtype, _declared(tensors, value)
        return dtype, tuple(
            Poly.of(dim.dim_value)
            if dim.HasField("dim_value")
            else sizes.get(dim.dim_param) or tensors.facts.unknown((value, axis))
            for axis, dim in enumerate(found.shape.dim)
        )

    return [
        read(value, inferred.get(name, onnx.TypeProto()).tensor_type)
        for name, value in zip(outputs, node.outputs, strict=True)
    ]
