"""Real exports, compiled and fused, against their own results in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler.frontend.rewrites.fuse import fuse
from tests.helpers.attention_graphs import Rewritten, assert_close, session

pytestmark = pytest.mark.usefixtures("ort")

OLD, DYNAMO = "old-llama-mha-fp32", "llama-dynamo-opset23"
# The old builder's mask cannot take several new tokens after a past.
STEPS = {OLD: [(2, 9, 0), (2, 1, 9)], DYNAMO: [(2, 9, 0), (2, 1, 9), (3, 4, 6)]}
both_models = pytest.mark.parametrize("name", STEPS)


def feeds_for(runner, batch, rows, past, pads=slice(0)):
    random = np.random.default_rng(0)
    mask = np.ones((batch, past + rows), np.int64)
    mask[0, pads] = 0
    feeds = {
        "input_ids": random.integers(0, 56, (batch, rows)),
        "attention_mask": mask,
        "position_ids": np.where(mask, mask.cumsum(1) - 1, 1)[:, past:].copy(),
    }
    for cache in runner.get_inputs()[len(feeds) :]:
        shape = (batch, cache.shape[1], past, cache.shape[3])
        feeds[cache.name] = random.normal(size=shape).astype(np.float32)
    return feeds, mask[:, past:] == 1


@both_models
def test_compiled(exports, build, name):
    path = exports / name / "model.onnx"
    for node in Rewritten(path, "compiler").nodes:
        attributes = {key: attribute.value for key, attribute in node.attributes.items()}
        assert (attributes["kv_num_heads"], attributes["do_rotary"]) == (2, 1)
        assert "causal" not in attributes and node.inputs[1] is None
    original, compiled = session(path), gqa_compiler.load(build(path))
    for step in STEPS[name]:
        feeds, real = feeds_for(original, *step, pads=slice(3))
        assert_close(compiled.run(None, feeds)[0][real], original.run(None, feeds)[0][real])
        feeds, _ = feeds_for(original, *step)
        for ours, theirs in zip(compiled.run(None, feeds), original.run(None, feeds), strict=True):
            assert_close(ours, theirs)

    # In place, on a cache with spare rows.
    feeds, _ = feeds_for(original, 2, 1, 9, pads=slice(3))
    logits, present, *_ = original.run(None, feeds)
    spare = [(0, 0), (0, 0), (0, 6), (0, 0)]
    feeds |= {key: np.pad(array, spare) for key, array in feeds.items() if array.ndim == 4}
    assert_close(compiled.run(None, feeds, inplace=True)[0], logits)
    assert_close(feeds["past_key_values.0.key"][:, :, :10], present)


@both_models
@pytest.mark.parametrize("right_padded", [False, True])
def test_fused(exports, tmp_path, name, right_padded):
    path, output = exports / name / "model.onnx", tmp_path / "fused.onnx"
    fuse(path, output, right_padded=right_padded)
    operators = [node.op_type for node in onnx.load(output).graph.node]
    assert operators.count("GroupQueryAttention") == 2
    assert not {"Attention", "MultiHeadAttention", "Softmax"} & set(operators)
    assert ("RotaryEmbedding" in operators) != right_padded
    original, fused = session(path), session(output)
    assert [v.name for v in fused.get_inputs()] == [v.name for v in original.get_inputs()]
    assert [v.name for v in fused.get_outputs()] == [v.name for v in original.get_outputs()]
    for step in STEPS[name]:
        if right_padded:
            feeds, real = feeds_for(original, *step, pads=slice(step[2] + 2, None))
            assert_close(fused.run(None, feeds)[0][real], original.run(None, feeds)[0][real])
            spare = [(0, 0), (0, 0), (0, 12), (0, 0)]
            roomy = feeds | {key: np.pad(x, spare) for key, x in feeds.items() if x.ndim == 4}
            assert_close(fused.run(None, roomy)[0][real], original.run(None, feeds)[0][real])
            continue
        feeds, _ = feeds_for(original, *step, pads=slice(3))
        for ours, theirs in zip(fused.run(None, feeds), original.run(None, feeds), strict=True):
            assert_close(ours, theirs)


def test_rotary_and_norms_fold_into_an_existing_node(exports):
    path = exports / "old-gemma3-fp32-cpu" / "model.onnx"
    original, rewritten = session(path), Rewritten(path, "compiler")
    assert all(len(node.inputs) == 16 and node.inputs[1] is None for node in rewritten.nodes)
    assert "RotaryEmbedding" not in rewritten.operators
    for step in STEPS[OLD]:
        feeds, _ = feeds_for(original, *step)
        feeds["position_ids"] *= 3
        assert_close(rewritten.run(feeds)[0], original.run(None, feeds)[0])


def test_a_split_in_front_of_fused_norms_goes_away(exports):
    rewritten = Rewritten(exports / "qwen3-fp16-cuda", "compiler")
    assert "Split" not in rewritten.operators
    assert all(len(node.inputs) == 16 for node in rewritten.nodes)


def test_quantized_projections_are_packed(exports):
    path = exports / "old-llama-int4-webgpu" / "model.onnx"
    original, rewritten = session(path), Rewritten(path, "runtime")
    before = [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
    assert rewritten.operators.count("MatMulNBits") == before.count("MatMulNBits") - 4
    feeds, _ = feeds_for(original, 2, 9, 0)
    feeds |= {key: array.astype(np.float16) for key, array in feeds.items() if array.ndim == 4}
    assert_close(rewritten.run(feeds)[0], original.run(None, feeds)[0])


def test_a_mask_that_stays_whole_still_compiles(exports, build):
    """PyTorch reads the padding with GatherND, which is compiled if anything else needs it."""
    model = onnx.load(exports / DYNAMO / "model.onnx")
    mask = next(node.input[3] for node in model.graph.node if node.op_type == "Attention")
    model.graph.output.append(onnx.helper.make_tensor_value_info(mask, onnx.TensorProto.BOOL, None))
    original = session(model)
    feeds, _ = feeds_for(original, 2, 4, 5, pads=slice(3))
    ours = gqa_compiler.load(build(model)).run(None, feeds)
    np.testing.assert_array_equal(ours[-1], original.run(None, feeds)[-1])
