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

from gqa_compiler.errors import GqaError, file_errors, refuse_lfs_pointer
from gqa_compiler.frontend.cuda_layout import note_provider
from gqa_compiler.frontend.validity import (
    check_content,
    check_header,
    check_nodes,
    check_opsets,
    check_text,
)

ModelLike = str | os.PathLike[str] | onnx.ModelProto

MAX_GRAPH_BYTES = 2**31 - 1  # Protocol Buffers' own limit
_DEEPER = ("*/*.onnx", "*/*/*.onnx")  # as in a repository with a folder for each device

# It would print a broken graph's names as they are. The importer reports the same faults.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Source:
    model: ir.Model  # sorted, with local functions inlined
    path: Path | None  # None for a model that came from memory


def find_model_file(location: str | os.PathLike[str]) -> Path:
    """The file itself, or the only one in a builder's or a model hub's folder."""
    path = Path(location)
    with file_errors(f"read {path}"):
        if path.is_file():
            return path
        if not path.is_dir():
            raise GqaError(f"There is no model file or folder at {path}.")
        found = [f for pattern in ("*.onnx", "onnx/*.onnx") for f in sorted(path.glob(pattern))]
        deeper = [] if found else [f for p in _DEEPER for f in sorted(path.glob(p))]
    if deeper:
        heading = f"{path} holds no .onnx file itself. Name one of those below it:"
        raise GqaError("\n  ".join([heading, *map(str, deeper)]))
    if not found:
        raise GqaError(f"{path} holds no .onnx file.")
    if len(found) > 1:
        raise GqaError("\n  ".join([f"{path} holds several models. Name one:", *map(str, found)]))
    return found[0]


def load_model(model: ModelLike) -> Source:
    path = None if isinstance(model, onnx.ModelProto) else find_model_file(model)
    label = path or "The model"
    proto = model if isinstance(model, onnx.ModelProto) else _parse(find_model_file(model))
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
    _map_external_data(loaded, path)
    if path is not None:
        note_provider(loaded.graph, path.parent)
    return Source(loaded, path)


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


def _map_external_data(model: ir.Model, path: Path | None) -> None:
    """onnx_ir would map the file once per tensor, and refuse the links in a model hub's cache."""
    open_once = functools.cache(functools.partial(_map_file, path))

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


def _map_file(model_path: Path | None, location: str) -> NDArray[np.uint8]:
    if model_path is None:
        raise GqaError(
            f"The model keeps its weights in {location!r}, which a ModelProto cannot locate. "
            "Pass the model's path, or load it with its external data."
        )
    path = model_path.parent / location
    with file_errors(f"read the model's weights, {path}"):
        # A hub's cache links both files into one folder of blobs.
        homes = (model_path.parent.resolve(), model_path.resolve().parent)
        if "\0" in location or not any(
            Path(os.path.realpath(path)).is_relative_to(home) for home in homes
        ):
            raise GqaError(f"The external data {location!r} lies outside the model's folder.")
        if path.exists() and not path.is_file():  # reading a pipe would never end
            raise GqaError(f"The external data {location!r} is not a file.")
        refuse_lfs_pointer(path)
        if path.stat().st_size == 0:
            return np.empty(0, np.uint8)
        return np.asarray(np.memmap(path, np.uint8, mode="r"))
