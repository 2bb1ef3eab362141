"""Attention and whole models on an NVIDIA GPU. `pytest --target cuda` adds the hard cases."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.bench.run import bench
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.ir.workloads import CallShape
from gqa_compiler.reference.cases import Case
from gqa_compiler.reference.compare import compare
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.tuning.measure.jobs import Job, run_job
from gqa_compiler.verify.run import verify
from tests.helpers.attention_cases import assert_agrees
from tests.helpers.nvidia import needs_gpu
from tests.helpers.random_cases import random_cases, random_spec

pytestmark = needs_gpu

LLAMA = AttentionSpec(8, 2, 128, "float16", rotary_size=128)
SEEDS = range(34, 54)
FAST = {
    "llama": LLAMA,
    "64-packed": AttentionSpec(9, 3, 64, "bfloat16", packed=True, rotary_size=64, sink="per_head"),
    "80-partial": AttentionSpec(4, 4, 80, "float16", rotary_size=20, window=200, scale=-0.125),
    "96-ragged": AttentionSpec(
        7, 1, 96, "bfloat16", rotary_size=96, interleaved=True, positions="given",
        query_lengths=True,
    ),
    "128-bias": replace(LLAMA, bias=True, softcap=30.0, causal=False),
    "256-norm": AttentionSpec(
        4, 2, 256, "float16", rotary_size=256, window=150, window_cache=True,
        q_norm_epsilon=1e-6, k_norm_epsilon=1e-6,
    ),
    "int8": replace(LLAMA, quantization="int8", per_channel=True),
    "fp8": replace(LLAMA, quantization="fp8", dtype="bfloat16"),
    "int4": AttentionSpec(4, 2, 80, "float16", quantization="int4"),
}  # fmt: skip
# Every bucket, and a step and a prompt with more items than a GPU has multiprocessors.
SHAPES = [
    Shape(1, (3000, 0, 64), capacity=3100),
    Shape(4, (700, 61), capacity=800),
    Shape(1, tuple(range(5, 700, 10)), capacity=700),
    Shape(50, (1500,), capacity=1600),
    Shape(600, (0, 333), capacity=1000),
    Shape(560, (0,) * 12, (560, 1, 129, 300, *[500] * 8), capacity=600),
]


@pytest.fixture(scope="module")
def on_gpu(build):
    @cache
    def on_gpu(spec, arch="sm_90a"):
        return gqa_compiler.load(build(attention_model(spec), target="cuda", arch=arch))

    return on_gpu


@pytest.mark.parametrize("seed", SEEDS)
def test_random_features_agree_with_the_oracle(on_gpu, seed):
    spec = random_spec(seed)
    assert_agrees(on_gpu(spec, ["sm_80", "sm_90a"][seed % 2]), random_cases(spec, 12, seed))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", FAST)
def test_tensor_core_kernels_agree_with_the_oracle(on_gpu, name, arch):
    spec = FAST[name]
    shapes = [replace(s, capacity=spec.window + 5) if spec.window_cache else s for s in SHAPES]
    cases = [Case(spec, shape, inplace=bool(i % 2)) for i, shape in enumerate(shapes)]
    assert_agrees(on_gpu(spec, arch), [*cases, *random_cases(spec, 6)])


def test_nan_left_of_the_window_does_not_reach_a_long_chunk(on_gpu):
    spec = FAST["80-partial"]
    feeds = make_feeds(spec, Shape(600, (500,), capacity=1200))
    clean = on_gpu(spec).run(["output"], feeds)[0]
    feeds["past_key"][:, :, :301] = feeds["past_value"][:, :, :301] = np.nan
    np.testing.assert_array_equal(on_gpu(spec).run(["output"], feeds)[0], clean)


def moved(feeds, convert):
    return {name: x if name == "total_sequence_length" else convert(x) for name, x in feeds.items()}


def assert_outputs_agree(feeds, outputs):
    found = compare(LLAMA, feeds, dict(zip(LLAMA.output_types, outputs, strict=True)), inplace=True)
    assert not [str(d) for d in found if not d.passed]


def test_one_captured_graph_serves_every_step(on_gpu):
    model, torch = on_gpu(LLAMA), pytest.importorskip("torch")
    steps = [make_feeds(LLAMA, Shape(1, (n, 5), capacity=900, bound=900)) for n in (0, 300, 899)]
    tensors = moved(steps[0], lambda x: torch.tensor(x, device="cuda"))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model.run(None, tensors, inplace=True)
    assert outputs[1] is tensors["past_key"]
    for feeds in steps:
        for name in feeds.keys() - {"total_sequence_length"}:
            tensors[name].copy_(torch.tensor(feeds[name]))
        graph.replay()
        assert_outputs_agree(feeds, [x.cpu().numpy() for x in outputs])


def test_a_step_sees_what_the_kernels_just_ahead_of_it_wrote(on_gpu):
    """Steps start early, and guess their lengths. Here those and the cache change at each."""
    model, torch = on_gpu(LLAMA), pytest.importorskip("torch")
    shapes = [Shape(600, (0,)), Shape(1, (600,)), Shape(3, (601,)), Shape(1, (604,))]
    steps = [make_feeds(LLAMA, replace(s, capacity=700, bound=700)) for s in shapes]
    tensors = [moved(feeds, lambda x: torch.tensor(x, device="cuda")) for feeds in steps]
    cache = {name: tensors[0][name] for name in ("past_key", "past_value")}
    lengths, graph, outputs = torch.zeros_like(tensors[0]["seqlens_k"]), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for index, given in enumerate(tensors):
            if index % 2:
                given = given | {"seqlens_k": torch.add(given["seqlens_k"], 0, out=lengths)}
            outputs.append(model.run(["output"], given | cache, inplace=True)[0])
    graph.replay()
    past = {name: steps[0][name] for name in cache}
    for feeds, output in zip(steps, outputs, strict=True):
        alone = model.run(["output"], feeds | past, inplace=True)[0]
        np.testing.assert_array_equal(output.cpu().numpy(), alone)


@pytest.mark.parametrize(
    ("step", "cold"), [(CallShape(1, 4096), True), (CallShape(256, 256), False)]
)
def test_the_tuner_checks_and_times_a_kernel(build, step, cold):
    folder = build(attention_model(LLAMA), target="cuda", arch="sm_90a")
    outcome = run_job(Job(LLAMA, step, cold, [folder] * 2, 2, None))
    assert outcome.device.startswith("NVIDIA")
    assert np.all(np.array(outcome.seconds) > 0)


def test_cupy_arrays_run_on_their_stream(on_gpu):
    model, cupy = on_gpu(LLAMA), pytest.importorskip("cupy")
    feeds = make_feeds(LLAMA, Shape(200, (70,), capacity=300))
    with cupy.cuda.Stream(non_blocking=True):
        outputs = model.run(
            None, {name: cupy.asarray(x) for name, x in feeds.items()}, inplace=True
        )
        assert_outputs_agree(feeds, [x.get() for x in outputs])


@pytest.mark.parametrize("new", [1, 40, 200])
@pytest.mark.parametrize("length", [-5, 300, 2**31 - 1])
def test_bad_lengths_on_the_gpu_change_nothing_and_are_reported(on_gpu, new, length):
    model, torch = on_gpu(LLAMA), pytest.importorskip("torch")
    feeds = make_feeds(LLAMA, Shape(new, (50,), capacity=300, bound=300), poison=False)
    tensors = moved(feeds, lambda x: torch.tensor(x, device="cuda"))
    tensors["seqlens_k"][0] = length
    output, keys, _ = model.run(None, tensors, inplace=True)
    with pytest.raises(GqaError, match="batch entry 0"):
        model.synchronize()
    model.synchronize()
    assert not output.any()
    np.testing.assert_array_equal(keys.cpu().numpy(), feeds["past_key"])


def test_running_out_of_memory_is_a_clear_error(on_gpu):
    with pytest.raises(GqaError, match="Out of GPU memory"):
        on_gpu(LLAMA).new_cache((1024, 1024, 1 << 20, 128), "float16")


@pytest.mark.parametrize(
    "name", ["llama-fp16-cuda", "llama-bf16-cuda", "qwen3-fp16-cuda", "gemma2-fp32-cpu"]
)
def test_exported_models_match_their_references_and_generate(build, exports, name):
    folder = build(exports / name, target="cuda", arch="sm_90a")
    report = verify(folder, exports / name)
    assert report.passed, [check for check in report.checks if not check.passed]
    assert bench(folder).model
    generator = gqa_compiler.TextGenerator(gqa_compiler.load(folder))
    first, second = (list(generator.stream_tokens([5, 6, 7], max_tokens=20)) for _ in range(2))
    assert first == second


def test_a_bad_token_id_is_reported(build):
    model = gqa_compiler.load(
        build(tiny_llama(dtype="float16", tied=True), target="cuda", arch="sm_80")
    )
    feeds = {x.name: np.zeros((1, 2, 0, 32), np.float16) for x in model.get_inputs()}
    feeds |= {"input_ids": np.array([[1, 9999]]), "attention_mask": np.ones((1, 2), np.int64)}
    with pytest.raises(GqaError, match="9999 is outside a table of 320 rows"):
        model.run(None, feeds)
    assert np.isfinite(model.run(["logits"], feeds | {"input_ids": np.array([[1, 2]])})[0]).all()
