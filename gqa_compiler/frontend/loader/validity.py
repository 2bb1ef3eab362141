"""What every later step assumes of an ONNX file. ONNX's own checker refuses real exports."""

from __future__ import annotations

import functools
import math
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from gqa_compiler.support.errors import GqaError

_MOST_ELEMENTS = 1 << 48


def check_opsets(proto: onnx.ModelProto, label: Path | str) -> None:
    newest = onnx.defs.onnx_opset_version()
    for opset in proto.opset_import:
        if opset.domain in ("", "ai.onnx") and not 1 <= opset.version <= newest:
            raise GqaError(
                f"{label} has opset {opset.version}, but the installed onnx package knows "
                f"only 1 to {newest}."
            )


def check_text(message: Message) -> None:
    """Protocol Buffers hands over a string that is not UTF-8 as bytes."""
    for name in _fields_with_text(message.DESCRIPTOR):
        value = getattr(message, name)
        if isinstance(value, Message) and not message.HasField(name):
            continue
        for item in [value] if isinstance(value, str | bytes | Message) else value:
            if isinstance(item, Message):
                check_text(item)
            elif isinstance(item, bytes):
                raise ValueError(f"the {name} {item!r:.80} is not UTF-8")


@functools.cache
def _fields_with_text(kind: Descriptor) -> list[str]:
    """Leaves out comments, which nothing reads."""
    fields = (f for f in kind.fields if f.type in (f.TYPE_STRING, f.TYPE_MESSAGE))
    return [f.name for f in fields if f.name not in ("doc_string", "metadata_props")]


def check_nodes(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        subject = f"{node.op_type} {node.name!r}"
        if not node.outputs:
            raise ValueError(f"{subject} has no outputs")
        for name, attribute in node.attributes.items():
            if attribute.value is None:
                raise ValueError(f"the attribute {name!r} of {subject} has no value")


def check_header(tensor: ir.TensorProtocol) -> None:
    try:
        dtype = tensor.dtype
    except ValueError as error:
        raise GqaError(f"The tensor {tensor.name!r} has an unknown type: {error}.") from error
    if dtype == ir.DataType.UNDEFINED:
        raise GqaError(f"The tensor {tensor.name!r} has no element type.")
    shape = tensor.shape.numpy()
    # NumPy cannot hold even an empty array whose other axes are too long.
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise GqaError(f"The tensor {tensor.name!r} has the impossible shape {list(shape)}.")


def check_content(tensor: ir.TensorProtocol) -> None:
    """For a tensor whose data is inside the graph."""
    try:
        tensor.numpy()
    except (ValueError, TypeError, AssertionError) as error:
        raise GqaError(
            f"The data of the tensor {tensor.name!r} do not fit its shape "
            f"{list(tensor.shape.numpy())} and type {tensor.dtype.name.lower()}: {error}"
        ) from error
