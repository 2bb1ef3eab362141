"""Inputs on which other implementations of the operator have failed, and inputs to refuse."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from gqa_compiler import GqaError, load
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import INPUTS, AttentionSpec
from gqa_compiler.reference.cache_format import CACHES
from gqa_compiler.reference.cases import check_call
from gqa_compiler.reference.compare import compare
from gqa_compiler.reference.feeds import Shape, make_feeds

pytestmark = pytest.mark.any_target

PLAIN = AttentionSpec(4, 2, 16, rotary_size=16)
RAGGED = replace(PLAIN, positions="given", query_lengths=True)
BIASED = [
    AttentionSpec(4, 2, 16, bias=True, sink="per_head"),
    AttentionSpec(4, 2, 16, bias=True, softcap=5.0, dtype="float16"),
    AttentionSpec(4, 2, 16, bias=True),
]
MIB = 1 << 20


@pytest.fixture
def agrees(kernel):
    """Asserts that a call gives the oracle's outputs, in place too if its cache has room."""

    def agrees(spec, call, model=None):
        feeds = make_feeds(spec, call) if isinstance(call, Shape) else call
        run = (model or kernel(spec)).run
        has_room = feeds["total_sequence_length"] <= feeds["past_key"].shape[2]
        for inplace in {False, bool(has_room or spec.window_cache)}:
            found = check_call(spec, feeds, run, inplace=inplace)
            assert not [str(d) for d in found if not d.passed]

    return agrees


@pytest.mark.parametrize(
    "shape",
    [
        Shape(1, (8, 2, 5)),
        Shape(3, (700, 2, 65), capacity=1000),
        Shape(70, (0, 0, 0), (70, 1, 33), capacity=100),
    ],
)
def test_nan_in_unused_rows_and_padding_does_not_leak(agrees, shape):
    feeds = make_feeds(PLAIN, shape)
    assert np.isnan(feeds["past_key"]).any()
    agrees(PLAIN, feeds)


def test_nan_left_of_the_window_does_not_leak(kernel):
    spec = replace(PLAIN, window=20)
    for new in (1, 3, 70):
        feeds = make_feeds(spec, Shape(new, (100,), capacity=200))
        clean = kernel(spec).run(["output"], feeds)[0]
        for name in CACHES.values():
            feeds[name][:, :, : 100 - 19] = np.nan
        np.testing.assert_array_equal(kernel(spec).run(["output"], feeds)[0], clean)


@pytest.mark.parametrize("shape", [Shape(4, (0, 0), capacity=128), Shape(1, (5000,)), Shape(200)])
def test_results_have_equal_bits_on_every_run(kernel, shape):
    feeds = make_feeds(PLAIN, shape)
    runs = {b"".join(x.tobytes() for x in kernel(PLAIN).run(None, feeds)) for _ in range(50)}
    assert len(runs) == 1


@pytest.mark.parametrize("spec", BIASED)
@pytest.mark.parametrize("shape", [Shape(4, (0, 0)), Shape(70, (0, 0)), Shape(1, (1, 1))])
def test_padding_hidden_by_the_bias_gives_no_nan(kernel, agrees, spec, shape):
    for hidden in (np.finfo(spec.dtype).min, -np.inf):
        feeds = make_feeds(spec, shape)
        feeds["attention_bias"][1, :, :, :2] = hidden
        agrees(spec, feeds)
        output = kernel(spec).run(["output"], feeds)[0]
        assert np.isfinite(output).all()
    assert not output[1, :2].any()


@pytest.mark.parametrize("spec", [BIASED[2], replace(BIASED[2], softcap=5.0, qk_output="scores")])
@pytest.mark.parametrize("shape", [Shape(70), Shape(1, (700,))])
def test_extreme_biases_give_onnx_runtimes_answers(kernel, ort, spec, shape):
    session = ort.InferenceSession(attention_model(spec).SerializeToString())
    feeds, limits = make_feeds(spec, shape), np.finfo(np.float32)
    feeds |= {name: np.nan_to_num(feeds[name]) for name in CACHES.values()}
    for biases in ([limits.min], [limits.min, 0], [-1e35], [-3e38, -2.5e38], [0, limits.max]):
        feeds["attention_bias"][:] = np.resize(np.float32(biases), shape.total)
        found, expected = (model.run(["output"], feeds)[0] for model in (kernel(spec), session))
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=str(biases))


def test_a_batch_takes_several_new_tokens(agrees):
    agrees(PLAIN, Shape(4, (10, 3), capacity=32))
    agrees(RAGGED, Shape(4, (10, 6), (4, 1), capacity=32))
    agrees(RAGGED, Shape(4, (10, 6), (0, 4), capacity=32))


@pytest.mark.parametrize(
    "spec",
    [
        AttentionSpec(8, 1, 512, "float16", rotary_size=512),
        *(AttentionSpec(4, 2, 80, rotary_size=2 * width) for width in (10, 16, 20)),
        AttentionSpec(4, 2, 72, rotary_size=72),
    ],
    ids=lambda spec: f"{spec.head_size}-{spec.rotary_size}",
)
def test_any_head_and_rotary_size(agrees, spec):
    for shape in (Shape(70), Shape(3, (70,)), Shape(1, (73, 5), capacity=80)):
        agrees(spec, shape)


def with_table_rows(shape, rows):
    feeds = make_feeds(PLAIN, shape)
    table = (rows, PLAIN.rotary_size // 2)
    return feeds | {name: np.resize(feeds[name], table) for name in ("cos_cache", "sin_cache")}


def test_the_rotary_table_limits_positions_not_the_capacity(kernel, agrees):
    agrees(PLAIN, with_table_rows(Shape(1, (99,), capacity=8192), 4096))
    agrees(PLAIN, with_table_rows(Shape(1, (99,), capacity=8192, bound=8192), 4096))
    agrees(PLAIN, with_table_rows(Shape(1, (4095,), capacity=8192), 4096))
    with pytest.raises(GqaError, match=r"(?i)rotary|cos_cache"):
        kernel(PLAIN).run(None, with_table_rows(Shape(1, (4096,), capacity=8192), 4096))


def scratch_bytes(model, feeds):
    """How far one call in place raises the peak of resident memory, beyond its output."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        pytest.skip("this system cannot reset a process's peak memory")
    before = status("VmRSS")
    output = model.run(None, feeds, inplace=True)[0]
    return status("VmHWM") - before - output.nbytes, output


@pytest.mark.targets("cpu", "cuda")  # a software GPU takes minutes, and its buffers are resident
@pytest.mark.parametrize(
    ("spec", "tokens", "limit"),
    [
        # The scores of a single head would take 64 MiB.
        (AttentionSpec(16, 4, 16, sink="per_head"), 4096, 24 * MIB),
        (AttentionSpec(16, 4, 16, "float16", softcap=30.0), 4096, 24 * MIB),
        # Keys and values, copied for each query head, would take 128 MiB.
        (AttentionSpec(16, 8, 128, "float16"), 16384, 48 * MIB),
    ],
    ids=["sink", "float16-softcap", "float16-long"],
)
@pytest.mark.thorough
def test_a_long_prompt_needs_little_scratch_memory(kernel, spec, tokens, limit):
    feeds = make_feeds(spec, Shape(tokens, capacity=tokens))
    scratch, output = scratch_bytes(kernel(spec), feeds)
    assert scratch < limit

    # The oracle cannot hold the whole prompt, but its last row is a decode step.
    last = feeds | {name: feeds[name][:, -1:] for name in ("query", "key", "value")}
    outputs = {"output": output[:, -1:]} | {name: feeds[past] for name, past in CACHES.items()}
    assert not [str(d) for d in compare(spec, last, outputs, inplace=True) if not d.passed]


@pytest.mark.parametrize("spec", BIASED)
@pytest.mark.parametrize("shape", [Shape(37, (0, 0)), Shape(3, (40, 9)), Shape(1, (40, 9))])
def test_every_bias_broadcast(agrees, spec, shape):
    for axes in itertools.product([False, True], repeat=3):
        agrees(spec, replace(shape, bias_axes=axes))


@pytest.mark.parametrize("new", [1, 5, 33])
def test_a_layer_reads_another_layers_cache(kernel, agrees, new):
    spec = AttentionSpec(8, 2, 128, window=16, rotary_size=128)
    feeds = make_feeds(spec, Shape(new, (40 - new,), capacity=64, borrowed=True))
    assert feeds["key"].shape == (1, 0, 256)
    agrees(spec, feeds)
    before = [feeds[name].tobytes() for name in CACHES.values()]
    kernel(spec).run(None, feeds, inplace=True)
    assert [feeds[name].tobytes() for name in CACHES.values()] == before


def test_a_cache_grows_from_no_rows(kernel, agrees):
    pasts = {name: np.empty((1, 2, 0, 16), np.float32) for name in CACHES.values()}
    for new, past in [(5, 0), (1, 5), (1, 6), (20, 7)]:
        feeds = make_feeds(PLAIN, Shape(new, (past,)), seed=past) | pasts
        agrees(PLAIN, feeds)
        pasts = dict(zip(CACHES.values(), kernel(PLAIN).run(list(CACHES), feeds), strict=True))
    assert pasts["past_key"].shape == (1, 2, 27, 16)


def test_a_window_cache_follows_a_long_sequence(kernel, agrees):
    spec = replace(PLAIN, window=6, window_cache=True)
    pasts, past = {}, 0
    for new in [4, *[1] * 12, 3, 25, 1, 9, 1]:
        feeds = make_feeds(spec, Shape(new, (past,), capacity=9), seed=past) | pasts
        agrees(spec, feeds)
        kernel(spec).run(None, feeds, inplace=True)
        pasts, past = {name: feeds[name] for name in CACHES.values()}, past + new


@pytest.mark.parametrize("quantization", ["int8", "fp8"])
def test_a_quantized_cache_rounds_ties_to_even_and_saturates(kernel, quantization):
    given, stored = {
        "int8": ([0.5, 1.5, -2.5, 126.5, 1e9, -1e9], [0, 2, -2, 126, 127, -128]),
        "fp8": ([17, 19, 3 * 2**-10, 2**-10, 1e9, -470], [16, 20, 2**-8, 0, 448, -448]),
    }[quantization]
    spec = AttentionSpec(1, 1, 6, quantization=quantization)
    feeds = make_feeds(spec, Shape(1))
    feeds["v_scale"][:], feeds["value"][:] = 0.5, np.array(given) * 0.5
    present = kernel(spec).run(["present_value"], feeds)[0]
    assert present.astype(np.float64).ravel().tolist() == stored


def edited(spec, **attributes):
    model = attention_model(spec)
    model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    return model


def test_no_attribute_is_ignored(build, agrees):
    model = load(build(edited(replace(PLAIN, rotary_size=8), causal=0, smooth_softmax=-1)))
    for shape in (Shape(40), Shape(3, (9, 2), capacity=16), Shape(1, (9,))):
        agrees(replace(PLAIN, rotary_size=8, causal=False), shape, model)


def test_an_unknown_attribute_is_refused(build):
    with pytest.raises(GqaError, match="future_attribute"):
        build(edited(PLAIN, future_attribute=1))


def test_an_unknown_input_is_refused(build):
    model = attention_model(PLAIN)
    node = model.graph.node[0]
    node.input.extend([""] * (len(INPUTS) - len(node.input)) + ["future"])
    model.graph.input.append(helper.make_tensor_value_info("future", TensorProto.FLOAT, [1]))
    with pytest.raises(GqaError, match="input"):
        build(model)


# Each spoils the second entry of a valid call, so that the first could have been written.
FAULTS = {
    "more tokens than the total": (PLAIN, {"seqlens_k": [13, 14]}),
    "more tokens than the capacity": (PLAIN, {"seqlens_k": [13, 16]}),
    "a total above the capacity": (PLAIN, {"total_sequence_length": 17}),
    "a negative total": (PLAIN, {"total_sequence_length": -1}),
    "no tokens": (PLAIN, {"seqlens_k": [13, -1]}),
    "the lowest length": (PLAIN, {"seqlens_k": [13, -(2**31)]}),
    "the highest length": (PLAIN, {"seqlens_k": [13, 2**31 - 1]}),
    "too few lengths": (PLAIN, {"seqlens_k": [13]}),
    "more queries than rows": (RAGGED, {"query_seqlens": [4, 5]}),
    "more queries than tokens": (RAGGED, {"seqlens_k": [13, 2]}),
    "a negative query count": (RAGGED, {"query_seqlens": [4, -1]}),
    "a position past the table": (RAGGED, {"position_ids": [[0, 1, 2, 3], [0, 1, 2, 25]]}),
    "a position past 32 bits": (RAGGED, {"position_ids": [[0, 1, 2, 3], [0, 1, 2, 2**32]]}),
    "a negative position": (RAGGED, {"position_ids": [[0, 1, 2, 3], [0, -1, 2, 3]]}),
    "too few positions": (RAGGED, {"position_ids": [[0, 1], [0, 1]]}),
    "too few keys": (PLAIN, {"key": np.ones((2, 3, 32)), "value": np.ones((2, 3, 32))}),
    "a narrow bias": (BIASED[2], {"attention_bias": np.ones((2, 4, 4, 13))}),
    "a bias of other heads": (BIASED[2], {"attention_bias": np.ones((2, 2, 4, 14))}),
    "a bias of another batch": (BIASED[2], {"attention_bias": np.ones((3, 4, 4, 14))}),
    "a bias of other rows": (BIASED[2], {"attention_bias": np.ones((2, 4, 2, 14))}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_call_is_refused_before_the_cache_is_written(kernel, agrees, fault):
    spec, changes = FAULTS[fault]
    valid = make_feeds(spec, Shape(4, (10, 3), capacity=16))
    feeds = valid | {name: np.array(value, valid[name].dtype) for name, value in changes.items()}
    before = {name: array.tobytes() for name, array in feeds.items()}
    with pytest.raises(GqaError):
        kernel(spec).run(None, feeds, inplace=True)
    assert {name: array.tobytes() for name, array in feeds.items()} == before
    agrees(spec, valid)  # the model still works


def test_a_later_fault_gives_a_window_cache_its_rows_back(build):
    spec = replace(PLAIN, window=6, window_cache=True)
    graph = attention_model(spec)
    graph.graph.node.append(helper.make_node("Gather", ["output", "row"], ["picked"], axis=1))
    graph.graph.input.append(helper.make_tensor_value_info("row", TensorProto.INT64, []))
    graph.graph.output.append(helper.make_tensor_value_info("picked", TensorProto.FLOAT, None))
    model = load(build(graph))
    for new, capacity in itertools.product([1, 2, 5, 30], [6, 9]):
        feeds = make_feeds(spec, Shape(new, (9, 4, 21, 6), capacity=capacity)) | {"row": 0}
        expected = model.run(["output"], feeds)
        before = {name: feeds[name].copy() for name in CACHES.values()}
        with pytest.raises(GqaError, match="index 99"):
            model.run(None, feeds | {"row": 99}, inplace=True)
        for name, past in before.items():
            held = ~np.isnan(past)
            np.testing.assert_array_equal(feeds[name][held], past[held])
        np.testing.assert_array_equal(model.run(["output"], feeds, inplace=True), expected)


def test_inputs_are_only_read_without_inplace(kernel):
    feeds = make_feeds(PLAIN, Shape(4, (10, 3), capacity=16))
    before = {name: array.tobytes() for name, array in feeds.items()}
    outputs = kernel(PLAIN).run(None, feeds)
    assert {name: array.tobytes() for name, array in feeds.items()} == before
    assert not any(np.shares_memory(x, y) for x in outputs for y in feeds.values())


@pytest.mark.targets("cpu")
def test_every_thread_count_gives_the_same_bits(kernel):
    models = [load(kernel(PLAIN).folder, threads=count) for count in (1, 2, 3, 16)]
    for shape in [Shape(1, (1500,)), Shape(1, (9000, 70, 3000)), Shape(20, (4000,)), Shape(300)]:
        feeds = make_feeds(PLAIN, shape)
        first, *others = (model.run(None, feeds)[0] for model in models)
        for output in others:
            np.testing.assert_array_equal(output, first)
