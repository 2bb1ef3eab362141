"""Writes a model with Llama 3 8B's shapes and random int4 weights (5 GB) into a folder.

python benchmarks/llama3_8b_int4.py llama3-8b/
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gqa_compiler.demo.tiny_llama import MICROSOFT, tiny_llama

HIDDEN, MLP, VOCAB = 8, 16, 24  # in the small graph that is scaled up
FULL = {HIDDEN: 4096, MLP: 14336, VOCAB: 128256}
BLOCK = 32


def external(name: str, array: Any, file: BinaryIO) -> onnx.TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape, data_location="EXTERNAL")
    place = {"location": Path(file.name).name, "offset": file.tell(), "length": array.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    array.tofile(file)
    return tensor


def quantize(node: onnx.NodeProto, small: onnx.TensorProto, file: BinaryIO) -> list[Any]:
    is_product, sizes = node.op_type == "MatMul", [FULL.get(size, size) for size in small.dims]
    (depth, width), rng = sizes if is_product else sizes[::-1], np.random.default_rng(file.tell())
    codes = np.frombuffer(rng.bytes(width * depth // 2), np.uint8)
    codes = codes.reshape(width, -1, BLOCK // 2) if is_product else codes.reshape(width, -1)
    scales = (rng.random((width, depth // BLOCK), np.float32) - 0.5) / 100
    settings = {"K": depth, "N": width, "accuracy_level": 4} if is_product else {}
    node.op_type, node.domain = "MatMulNBits" if is_product else "GatherBlockQuantized", MICROSOFT
    node.input.append(f"{small.name}.scales")
    del node.attribute[:]
    node.attribute.extend(
        map(helper.make_attribute, [*settings, "block_size"], [*settings.values(), BLOCK])
    )
    return [external(small.name, codes, file), external(node.input[-1], scales, file)]


def main(folder: Path) -> None:
    heads = {"heads": 32, "kv_heads": 8, "head_size": 128}
    model = tiny_llama(layers=32, hidden=HIDDEN, mlp=MLP, vocab=VOCAB, context=8192, **heads)
    graph, tensors = model.graph, []
    small = {tensor.name: tensor for tensor in graph.initializer}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as file:
        for node in graph.node:
            matrix = {"MatMul": 1, "Gather": 0}.get(node.op_type)
            if matrix is not None and node.input[matrix] in small:
                tensors += quantize(node, small.pop(node.input[matrix]), file)
    for name, tensor in small.items():
        gain = numpy_helper.from_array(np.ones(FULL[HIDDEN], np.float32), name)
        tensors.append(gain if list(tensor.dims) == [HIDDEN] else tensor)
    graph.output[0].type.tensor_type.shape.dim[2].dim_value = FULL[VOCAB]
    full = helper.make_graph(graph.node, graph.name, graph.input, graph.output, tensors)
    model.graph.CopyFrom(full)
    onnx.save(model, folder / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
