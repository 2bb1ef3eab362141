"""What a failed call leaves in caches that stay on a GPU."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from gqa_compiler import GqaError, load
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import CACHES
from gqa_compiler.reference.feeds import Shape, make_feeds
from tests.helpers.nvidia import HAS_GPU

pytestmark = pytest.mark.any_target

SPECS = [
    AttentionSpec(2, 2, 16, "float16", window=6, window_cache=True),
    AttentionSpec(2, 1, 3, window=6, window_cache=True, quantization="int8"),
]
GPUS = [pytest.param(gpu, marks=pytest.mark.targets("cpu", gpu)) for gpu in ("webgpu", "cuda")]


@pytest.fixture(scope="module", params=GPUS)
def target(request):
    if request.param == "webgpu":
        request.getfixturevalue("adapter")
    elif not HAS_GPU:
        pytest.skip("there is no NVIDIA GPU")
    return request.param


@pytest.fixture(scope="module", params=SPECS, ids=lambda spec: spec.cache_dtype)
def spec(request):
    return request.param


@pytest.fixture(scope="module")
def model(build, target, spec):
    """Its inputs `row` and `rows` can make it fail after the attention, on the GPU or the host."""
    graph = attention_model(spec)
    graph.graph.node.append(helper.make_node("Gather", ["rows", "row"], ["picked"]))
    graph.graph.input.append(helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["count"]))
    graph.graph.input.append(helper.make_tensor_value_info("row", TensorProto.INT64, []))
    graph.graph.output.append(helper.make_tensor_value_info("picked", TensorProto.FLOAT, None))
    return load(build(graph, target=target))


def call(spec, new, pasts):
    feeds = make_feeds(spec, Shape(new, pasts, capacity=9))
    return feeds | {"row": np.array(0), "rows": np.ones(1, np.float32)}


def on_gpu(model, feeds):
    upload = getattr(model, "upload", None) or model.to_device
    return {name: upload(feeds[name]) for name in CACHES.values()}


def output(model, feeds):
    return model.run(["output"], feeds, inplace=True)[0]


@pytest.mark.parametrize("new", [1, 5])
def test_a_shifted_cache_is_refused_until_its_sequence_starts_again(model, spec, new):
    feeds, restart = call(spec, new, (4, 9)), call(spec, new, (0, 0))
    caches = on_gpu(model, feeds)
    with pytest.raises(GqaError, match="index 99"):
        output(model, feeds | caches | {"row": np.array(99)})
    for inplace in (True, False, True):
        with pytest.raises(GqaError, match="spoiled the window cache"):
            model.run(None, feeds | caches, inplace=inplace)
    fresh = on_gpu(model, restart)
    for step in (restart, call(spec, 12, (new, new)), call(spec, 1, (new + 12, new + 12))):
        np.testing.assert_array_equal(output(model, step | caches), output(model, step | fresh))


def test_a_call_that_the_host_gives_up_is_repeated_right_or_refused(model, target, spec):
    feeds = call(spec, 5, (4, 9))
    expected, caches = output(model, feeds | on_gpu(model, feeds)), on_gpu(model, feeds)
    with pytest.raises(GqaError, match="empty"):
        output(model, feeds | caches | {"rows": np.ones(0, np.float32)})
    if target == "webgpu":  # its host checks everything before the first dispatch
        np.testing.assert_array_equal(output(model, feeds | caches), expected)
    else:
        with pytest.raises(GqaError, match="spoiled the window cache"):
            output(model, feeds | caches)


@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize("fault", [{"row": np.array(99)}, {"seqlens_k": np.int32([-5, 99])}])
def test_a_cache_that_dropped_nothing_serves_the_repeated_call(model, spec, new, fault):
    feeds = call(spec, new, (4, 6))
    expected, caches = output(model, feeds | on_gpu(model, feeds)), on_gpu(model, feeds)
    with pytest.raises(GqaError):
        output(model, feeds | caches | fault)
    np.testing.assert_array_equal(output(model, feeds | caches), expected)
