"""Finds a user's ONNX file, checks that it is whole, and maps its weights into memory."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass

from gqa_compiler.frontend.loader.cuda_layout import note_provider
from gqa_compiler.frontend.loader.validity import (
    check_content,
    check_header,
    check_nodes,
    check_opsets,
    check_text,
)
from gqa_compiler.model_files.lookup import ModelFiles
from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.support.errors import GqaError, file_errors, refuse_lfs_pointer

MAX_GRAPH_BYTES = 2**31 - 1  # Protocol Buffers' own limit

# It would print a broken graph's names as they are. The importer reports the same faults.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Source:
    model: ir.Model  # sorted, with local functions inlined
    files: ModelFiles | None  # None for a model that came from memory
    merged: ir.Model | None = None  # with both branches, if `model` is one of them


def load_model(model: ModelLike) -> Source:
    if isinstance(model, onnx.ModelProto):
        files, proto = None, model
    else:
        files = ModelFiles.find(model)
        proto = _parse(files.graph)
    label = files.graph if files else "The model"
    if not proto.graph.output:
        raise GqaError(f"{label} is empty or cut short: it has no graph outputs.")
    check_opsets(proto, label)
    try:
        check_text(proto)
        loaded = ir.from_proto(proto)
        loaded.graph.sort()
        if loaded.functions:
            InlinePass()(loaded)
        check_nodes(loaded)
    except (ValueError, TypeError, RuntimeError) as error:
        raise GqaError(f"{label} is not a valid ONNX graph: {_root_cause(error)}") from error
    _map_external_data(loaded, files)
    note_provider(loaded.graph, files)
    return Source(loaded, files)


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error


def _parse(path: Path) -> onnx.ModelProto:
    with file_errors(f"read {path}"):
        refuse_lfs_pointer(path)
        if path.stat().st_size > MAX_GRAPH_BYTES:
            raise GqaError(
                f"{path} is above ONNX's limit of 2 GiB. If it holds a model's weights, name the "
                ".onnx file beside it."
            )
        try:
            return onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise GqaError(f"{path} is not an ONNX file, or is cut short: {error}") from error


def _map_external_data(model: ir.Model, files: ModelFiles | None) -> None:
    """onnx_ir would map the file once per tensor, and refuse the links in a model hub's cache."""
    open_once = functools.cache(functools.partial(_map_file, files))

    def mapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        check_header(tensor)
        if not isinstance(tensor, ir.ExternalTensor):
            check_content(tensor)
            return tensor
        if tensor.dtype == ir.DataType.STRING:
            raise GqaError(f"The tensor {tensor.name!r} holds strings, which cannot be external.")
        data, start = open_once(os.fspath(tensor.location)), tensor.offset or 0
        end = start + tensor.nbytes
        if not 0 <= start <= end <= data.size or (tensor.length or tensor.nbytes) < tensor.nbytes:
            raise GqaError(
                f"{tensor.location} is cut short: tensor {tensor.name!r} needs bytes {start} to "
                f"{end} of a file that has {data.size}."
            )
        raw = data[start:end]
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape, name=tensor.name)
        array = raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        return ir.Tensor(array, name=tensor.name)

    for value in _initializers(model):
        if value.const_value is not None:
            value.const_value = mapped(value.const_value)
    for node in model.graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, mapped(attribute.value))


def _initializers(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.initializers.values()


def _map_file(files: ModelFiles | None, location: str) -> NDArray[np.uint8]:
    if files is None:
        raise GqaError(
            f"The model keeps its weights in {location!r}, which a ModelProto cannot locate. "
            "Pass the model's path, or load it with its external data."
        )
    with file_errors(f"read the model's weights, {files.graph.parent / location}"):
        path = files.weights(location)
        refuse_lfs_pointer(path)
        if path.stat().st_size == 0:
            return np.empty(0, np.uint8)
        return np.asarray(np.memmap(path, np.uint8, mode="r"))
