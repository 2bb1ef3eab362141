"""Gives a float16 model random int4 weights, in the onnxruntime-genai builder's form."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

BLOCK = 32


def with_int4_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes each MatMul with a constant into a MatMulNBits, in place."""
    graph, rng = model.graph, np.random.default_rng(0)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "MatMul":
            continue
        weights = constants[node.input[1]]
        depth, width = weights.dims
        codes = rng.integers(0, 256, (width, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = rng.standard_normal((width, depth // BLOCK), np.float32) / (5 * depth**0.5)
        weights.CopyFrom(numpy_helper.from_array(codes, weights.name))
        node.input.append(f"{weights.name}.scales")
        graph.initializer.append(numpy_helper.from_array(scales.astype(np.float16), node.input[2]))
        node.op_type, node.domain = "MatMulNBits", "com.microsoft"
        settings = {"K": depth, "N": width, "bits": 4, "block_size": BLOCK}
        node.attribute.extend(helper.make_attribute(*item) for item in settings.items())
    return model
