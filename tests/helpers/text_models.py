"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper


def parse(graph, opset=21, **constants):
    """`graph` reads like "(float[n] x) => (float[n] y) { y = Relu(x) }"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph}")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def session(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_same(actual, expected, tolerance=1e-5):
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {index}"
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"output {index}")


def llama_feeds(model, tokens, *, cached=0, capacity=0, mask=None):
    """Inputs of a tiny Llama, with a zeroed cache of `capacity` rows."""
    tokens = np.array(tokens, np.int64)
    batch, new = tokens.shape
    mask = np.ones((batch, cached + new)) if mask is None else mask
    feeds = {"input_ids": tokens, "attention_mask": np.array(mask, np.int64)}
    for info in model.signature.inputs[2:]:
        feeds[info.name] = np.zeros((batch, info.shape[1], capacity, info.shape[3]), info.dtype)
    return feeds


def weight_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("weights-*.bin"))
