"""libgqa_ort.so inside ONNX Runtime. CI runs this file on the oldest release too."""

import gc
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import gqa_compiler
from gqa_compiler import GqaError, UnsupportedModelError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.bench.run import bench
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.frontend.rewrites.fuse import fuse
from gqa_compiler.peer.hosted_model import whole_model
from gqa_compiler.peer.ort_peer import OrtPeer
from gqa_compiler.reference.cache_format import CACHES
from gqa_compiler.reference.cases import Case
from gqa_compiler.reference.compare import worst
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.targets.cpu.backend import GLUE
from gqa_compiler.verify.graph import GraphVerifier
from gqa_compiler.verify.run import verify
from tests.helpers.random_cases import random_cases

PLAIN = AttentionSpec(heads=4, kv_heads=2, head_size=16)
EVERY_INPUT = replace(
    PLAIN, dtype="float16", rotary_size=8, positions="given", bias=True, sink="per_head",
    quantization="int8", per_channel=True, q_norm_epsilon=1e-5, k_norm_epsilon=0.25,
    query_lengths=True, qk_output="weights",
)  # fmt: skip
NO_PAST = replace(PLAIN, has_past=False, packed=True, scale=0.3)
EXPORTS = [
    "gemma2-fp32-cpu", "gptoss-fp32-cpu", "llama-fp16-cuda", "llama-fp32-cpu",
    "llama-fp32-cpu-kvint8", "llama-int4-cpu", "llama-int4-webgpu", "llama-int8-cpu",
    "old-gemma3-fp32-cpu", "old-llama-int4-webgpu", "phi3-fp32-cpu", "qwen2-fp32-cpu",
]  # fmt: skip
WITHOUT_GQA = ["llama-dynamo-opset23", "old-llama-mha-fp32"]
WITH_RECENT_NODES = ["gemma2-fp32-cpu", "gptoss-fp32-cpu", "llama-fp32-cpu-kvint8", *WITHOUT_GQA]


@pytest.fixture(scope="module")
def library(build, ort):
    @cache
    def library(spec):
        return build(attention_model(spec), attention_only=True) / "libgqa_ort.so"

    return library


@pytest.fixture
def session(ort):
    def session(model, library, log_level=4):
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = log_level, 2
        options.register_custom_ops_library(str(library))
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return ort.InferenceSession(source, options, ["CPUExecutionProvider"])

    return session


@pytest.fixture
def recent_ort(ort):
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32):
        pytest.skip("this ONNX Runtime's schema lacks parts of the node")


def runner(spec, library):
    """In the form that Case.check calls."""
    peer = OrtPeer(attention_model(spec), 2, library=library)

    def run(_, feeds, inplace):
        return list((peer.bind(feeds, CACHES).outputs() if inplace else peer.run(feeds)).values())

    return run


def assert_right(case, run):
    found = worst(case.check(run))
    assert found.passed, f"{case}: {found}"


@pytest.mark.parametrize("name", EXPORTS + WITHOUT_GQA)
def test_exports_give_the_same_logits(name, exports, build, session, tmp_path, capfd, request):
    if name in WITH_RECENT_NODES:
        request.getfixturevalue("recent_ort")
    model = exports / name / "model.onnx"
    if name in WITHOUT_GQA:
        with pytest.raises(GqaError, match=r"no GroupQueryAttention node .* `gqac fuse`"):
            build(model, attention_only=True)
        fuse(model, model := tmp_path / "fused.onnx")
    folder = build(model, attention_only=True)
    hosted = whole_model(gqa_compiler.load(folder), model)
    checks = list(GraphVerifier(hosted, model, 2).checks(lambda _: None))
    assert len(checks) >= 3 and not [check for check in checks if not check.passed]

    capfd.readouterr()
    session(model, folder / "libgqa_ort.so", log_level=1)
    assert capfd.readouterr().err.count("libgqa_ort.so runs the node") == 2


@pytest.mark.parametrize("spec", [PLAIN, EVERY_INPUT, NO_PAST], ids=["plain", "all", "no past"])
def test_random_calls_match_the_oracle(spec, library, request):
    if spec is EVERY_INPUT:
        request.getfixturevalue("recent_ort")
    run = runner(spec, library(spec))
    for case in random_cases(spec, 12):
        assert_right(case, run)


def test_the_bits_are_those_of_our_kernel(library, session):
    feeds = make_feeds(PLAIN, Shape(70, (900,)), poison=False)
    ours = gqa_compiler.load(library(PLAIN).parent).run(None, feeds)[0]
    inside = session(attention_model(PLAIN), library(PLAIN)).run(None, feeds)[0]
    stock = OrtPeer(attention_model(PLAIN)).run(feeds)["output"]
    assert np.array_equal(inside, ours)
    assert not np.array_equal(stock, ours)
    np.testing.assert_allclose(stock, ours, atol=1e-5)


def test_it_starts_no_threads(library, session):
    model = session(attention_model(PLAIN), library(PLAIN))
    feeds = make_feeds(PLAIN, Shape(300))
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    model.run(None, feeds)
    assert set(os.listdir("/proc/self/task")) <= before  # noqa: PTH208


def test_concurrent_runs_of_two_libraries(library):
    runs = {spec: runner(spec, library(spec)) for spec in (PLAIN, NO_PAST)}
    cases = [
        Case(spec, Shape(40 + seed, (700 * spec.has_past,)), seed)
        for seed in range(24)
        for spec in runs
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda case: assert_right(case, runs[case.spec]), cases))


def test_the_library_works_alone_and_after_being_unloaded(library, tmp_path):
    moved = shutil.copy(library(PLAIN), tmp_path / "módel lib.so")
    for _ in range(2):
        assert_right(Case(PLAIN, Shape(5, (9,))), runner(PLAIN, moved))
        gc.collect()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"heads": 8}, "num_heads is 8, not 4"),
        ({"softcap": 1.5}, "softcap is 1.5, not 0"),
        ({"window": 7}, "local_window_size is 7, not -1"),
        ({"quantization": "int8"}, "k_quant_type is not NONE"),
        ({"head_size": 32}, "the last axis of query has size 128, not 64"),
        ({"dtype": "float16"}, "query has another element type"),
        ({"bias": True}, "it has attention_bias"),
        ({"has_past": False}, "it lacks past_key"),
    ],
)
def test_another_node_is_refused_when_the_model_loads(change, cause, library, session, request):
    if "quantization" in change:
        request.getfixturevalue("recent_ort")
    with pytest.raises(Exception, match=f"not compiled for .* node 'attention': {cause}"):
        session(attention_model(replace(PLAIN, **change)), library(PLAIN))


@pytest.mark.parametrize(("name", "value"), [("softcap", 30), ("local_window_size", 4.0)])
def test_an_attribute_of_another_type_is_not_taken_as_absent(name, value, library, session):
    model = attention_model(PLAIN)
    model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    with pytest.raises(Exception, match=f"Mismatched attribute type in .*{name}"):
        session(model, library(PLAIN))


def test_bad_input_is_a_status_and_changes_nothing(library):
    peer = OrtPeer(attention_model(PLAIN), library=library(PLAIN))
    feeds = make_feeds(PLAIN, Shape(1, (7,), capacity=8), poison=False)
    expected, before = peer.run(feeds)["output"], feeds["past_key"].copy()
    too_long = {"seqlens_k": np.array([8], np.int32)}
    with pytest.raises(GqaError, match="batch entry 0 has 9 tokens"):
        peer.bind(feeds | too_long, CACHES).outputs()
    with pytest.raises(GqaError, match=r"present_key|shape"):
        full = too_long | {"total_sequence_length": np.array(9, np.int32)}
        peer.bind(feeds | full, CACHES).outputs()
    with pytest.raises(GqaError, match="the batch is empty"):
        peer.run({name: x[:0] if x.ndim else x for name, x in feeds.items()})
    assert np.array_equal(feeds["past_key"], before)
    assert np.array_equal(peer.run(feeds)["output"], expected)


@pytest.mark.parametrize("borrowed", [False, True])
@pytest.mark.usefixtures("recent_ort")
def test_presents_may_be_left_out(borrowed, build, session):
    model = attention_model(PLAIN)
    del model.graph.node[0].output[1:], model.graph.output[1:]
    folder = build(model, attention_only=True)
    feeds = make_feeds(PLAIN, Shape(3, (20,), capacity=30, borrowed=borrowed), poison=False)
    given = {name: array.copy() for name, array in feeds.items()}
    (output,) = session(model, folder / "libgqa_ort.so").run(None, given)
    assert np.array_equal(output, gqa_compiler.load(folder).run(["output"], feeds)[0])
    assert all(np.array_equal(given[name], feeds[name]) for name in feeds)


def test_an_output_that_the_compiled_graph_ignored_is_written(build, session):
    spec = replace(NO_PAST, qk_output="weights")
    ignoring, feeds = attention_model(spec), make_feeds(spec, Shape(5))
    del ignoring.graph.output[3:]
    library = build(ignoring, attention_only=True) / "libgqa_ort.so"
    (weights,) = session(attention_model(spec), library).run(["output_qk"], feeds)
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)


@pytest.mark.usefixtures("recent_ort")
def test_an_epsilon_of_zero_is_not_one_that_is_left_out(library, session):
    spec = replace(NO_PAST, q_norm_epsilon=0.0, k_norm_epsilon=0.25)
    model = attention_model(spec)
    attributes = model.graph.node[0].attribute
    attributes.remove(next(a for a in attributes if a.name == "q_norm_epsilon"))
    with pytest.raises(Exception, match=r"q_norm_epsilon is 9\.9+7e-07, not 0"):
        session(model, library(spec))


def test_float16_between_operators_that_run_as_float32(build, session):
    """ONNX Runtime turns such a node of its own into float32."""
    model = tiny_llama(dtype="float16", layers=1)
    del model.graph.output[1:]
    folder = build(model, attention_only=True)
    feeds = {"input_ids": np.arange(9)[None], "attention_mask": np.ones((1, 9), np.int64)}
    feeds |= {past.name: np.zeros((1, 2, 0, 32), np.float16) for past in model.graph.input[2:]}
    (logits,) = session(model, folder / "libgqa_ort.so").run(None, feeds)
    np.testing.assert_allclose(logits, OrtPeer(model).run(feeds)["logits"], atol=0.02)


def test_head_sizes_that_only_a_run_tells_apart(build, session):
    specs = {"narrow_": NO_PAST, "wide_": replace(NO_PAST, head_size=32)}
    parts = [onnx.compose.add_prefix(attention_model(s), prefix) for prefix, s in specs.items()]
    model = onnx.compose.merge_models(*parts, io_map=[])
    folder = build(model, attention_only=True)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    feeds = {prefix: make_feeds(spec, Shape(5)) for prefix, spec in specs.items()}
    merged = {prefix + name: x for prefix in specs for name, x in feeds[prefix].items()}
    loaded, kernels = session(model, folder / "libgqa_ort.so"), gqa_compiler.load(folder)
    for index, prefix in enumerate(specs):
        expected = kernels.attention(index).run(["output"], feeds[prefix])
        assert np.array_equal(loaded.run([f"{prefix}output"], merged), expected)
    with pytest.raises(Exception, match="its size is 8, not"):
        loaded.run(None, merged | {"wide_query": np.zeros((1, 5, 8), np.float32)})


def test_a_node_inside_a_subgraph(build, session):
    model = attention_model(PLAIN)
    graph = model.graph
    inner = onnx.compose.add_prefix_graph(graph, "inner_", rename_inputs=False)
    inner.node[0].input[:] = graph.node[0].input
    del inner.input[:], graph.node[:]
    outputs = [value.name for value in graph.output]
    graph.node.append(helper.make_node("If", ["go"], outputs, then_branch=inner, else_branch=inner))
    graph.input.append(helper.make_tensor_value_info("go", TensorProto.BOOL, []))
    folder = build(model, attention_only=True)
    feeds = make_feeds(PLAIN, Shape(30, (50,)), poison=False)
    outputs = session(model, folder / "libgqa_ort.so").run(None, feeds | {"go": np.array(True)})
    assert np.array_equal(outputs[0], gqa_compiler.load(folder).run(None, feeds)[0])


def test_other_operators_may_be_unknown(tmp_path):
    model = attention_model(PLAIN)
    model.graph.input[0].name = "hidden"
    model.graph.node.insert(0, helper.make_node("Secret", ["hidden"], ["query"], domain="acme"))
    model.opset_import.append(helper.make_opsetid("acme", 1))
    manifest = gqa_compiler.compile(model, tmp_path / "build", attention_only=True)
    assert [entry.spec for entry in manifest.attention] == [PLAIN]
    assert manifest.attention_only and not manifest.rewrites


def test_a_bad_attention_node_is_named(tmp_path):
    model = attention_model(PLAIN)
    model.graph.node[0].attribute.append(helper.make_attribute("novelty", 1))
    with pytest.raises(UnsupportedModelError, match="'attention': unknown attribute 'novelty'"):
        gqa_compiler.compile(model, tmp_path / "build", attention_only=True)


def test_verify_and_bench_run_the_model_inside_onnx_runtime(build, ort, monkeypatch):
    monkeypatch.setattr("gqa_compiler.bench.run.ROUNDS", 1)
    monkeypatch.setattr("gqa_compiler.bench.run.MODEL_STEPS", [(1, 128)])
    monkeypatch.setattr("gqa_compiler.bench.run._time_kernel", lambda *_: [])
    model = tiny_llama()
    folder = build(model, attention_only=True)
    report = verify(folder, model)
    assert report.passed and any(check.subject == "model" for check in report.checks)
    (step,) = bench(folder, model).model
    assert step.seconds > 0 and step.ort_seconds > 0


def test_genai_generates_the_same_text(exports, library, tmp_path):
    genai = pytest.importorskip("onnxruntime_genai")
    source = shutil.copytree(exports / "llama-fp32-cpu", tmp_path / "model")
    source.chmod(0o755)

    def generate(path):
        config = genai.Config(str(source))
        if path:
            options = {"session_options": {"custom_ops_library": path}}
            config.overlay(json.dumps({"model": {"decoder": options}}))
        model = genai.Model(config)
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(max_length=60, min_length=60, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(list(range(5, 25)))
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0).tolist()

    gqa_compiler.compile(source, source / "gqa", attention_only=True)
    assert generate("gqa/libgqa_ort.so") == generate(None)
    shutil.copy(library(PLAIN), source / "other.so")
    with pytest.raises(RuntimeError, match="was not compiled for"):
        generate("other.so")


def test_our_declarations_match_the_real_header():
    """ort_abi.h asserts that, once the real header has been included."""
    check = ["cc", "-fsyntax-only", "-include", "onnxruntime_c_api.h", "-xc"]
    if (
        not shutil.which("cc")
        or subprocess.run([*check, os.devnull], capture_output=True).returncode
    ):
        pytest.skip("onnxruntime_c_api.h is not on the C compiler's include path (CPATH)")
    text = (GLUE.with_name("ort") / "ort_abi.h").read_text()
    for source, agrees in [(text, True), (text.replace("274, Kernel", "275, Kernel"), False)]:
        result = subprocess.run([*check, "-"], input=source, capture_output=True, text=True)
        assert (result.returncode == 0) == agrees, result.stderr


def test_an_unknown_attribute_is_refused(library, session):
    model = attention_model(PLAIN)
    model.graph.node[0].attribute.append(helper.make_attribute("sparsity", 3))
    with pytest.raises(Exception, match="sparsity"):
        session(model, library(PLAIN))
