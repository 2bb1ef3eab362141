"""`verify` and `bench`, and the scripts in benchmarks/. No test here depends on speed."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from gqa_compiler import GqaError, Model
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.bench.run import bench
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.support.timing import race
from gqa_compiler.verify.run import verify
from tests.helpers.paths import ROOT
from tests.helpers.text_models import parse

BENCHMARKS = ROOT / "benchmarks"
# ONNX Runtime refuses both the type and the norm.
EXOTIC = AttentionSpec(
    4, 2, 24, "bfloat16", window=9, window_cache=True, rotary_size=8, bias=True,
    quantization="int4", q_norm_epsilon=1e-6, k_norm_epsilon=1e-6,
)  # fmt: skip


@pytest.fixture(scope="module")
def llama(build, tmp_path_factory):
    """The source file, and its artifact after a move."""
    home = tmp_path_factory.mktemp("llama")
    onnx.save(tiny_llama(layers=1), home / "model.onnx")
    return home / "model.onnx", shutil.move(build(home / "model.onnx"), home / "moved here")


@pytest.fixture
def without_ort(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def checks_of(report, subject):
    return [check for check in report.checks if check.subject == subject]


def phases(checks):
    return {check.case.partition(",")[0] for check in checks}


def assert_is_json(report):
    assert json.loads(json.dumps(asdict(report), allow_nan=False)) == asdict(report)


def test_verify_needs_only_the_artifact(llama):
    lines = []
    report = verify(llama[1], progress=lines.append)
    assert report.passed
    assert checks_of(report, "files")
    assert phases(checks_of(report, "attention 0")) == {"prefill", "chunk", "decode"}
    assert not checks_of(report, "model")
    assert len(lines) == len(report.checks)
    assert_is_json(report)


def test_verify_compares_a_language_model_with_onnx_runtime(llama, ort):
    report = verify(llama[1], llama[0].parent)
    assert report.passed
    assert phases(checks_of(report, "model")) == {"prefill", "chunk", "decode"}
    assert all("ONNX Runtime" in check.reference for check in checks_of(report, "model"))


def test_verify_works_without_onnx_runtime(llama, without_ort):
    report = verify(llama[1], llama[0])
    assert report.passed
    assert {check.reference for check in checks_of(report, "model")} == {"ONNX reference"}
    assert any("not installed" in note for note in report.notes)


def test_verify_notices_one_changed_weight(llama):
    source = onnx.load(llama[0])
    weight = next(w for w in source.graph.initializer if w.name == "input_norm.weight")
    values = numpy_helper.to_array(weight).copy()
    values[0] *= 1.05
    weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    report = verify(llama[1], source)
    assert not report.passed
    assert {check.subject for check in report.checks if not check.passed} == {"model"}


@pytest.mark.parametrize(
    ("offsets", "error", "passes"),
    [
        ((64, 0), 0.05, True),
        ((0, 64), 0.05, False),
        ((64, 0), 0.2, False),
        ((512, 512), 0.05, False),
    ],
)
def test_only_a_row_that_amplifies_rounding_may_differ_more(
    build, ort, monkeypatch, offsets, error, passes
):
    """In float16, adding 64 rounds a row to 1/16 or 1/32, and adding 512 spoils it."""
    graph = """(float16[2, 512] x) => (float16[2, 512] y) {
        far = Add(x, offsets)
        y = Sub(far, offsets)
    }"""
    model, run = parse(graph, offsets=np.array(offsets, np.float16)[:, None]), Model.run

    def spoiled(*arguments, **options):
        (y,) = run(*arguments, **options)
        y[0, 0] += error
        return [y]

    folder = build(model)
    monkeypatch.setattr(Model, "run", spoiled)
    report = verify(folder, model)
    assert report.passed == any("amplifies" in note for note in report.notes) == passes


@pytest.mark.parametrize("tool", [verify, bench])
def test_another_model_is_refused(llama, tool):
    with pytest.raises(GqaError, match="not compiled from this model"):
        tool(llama[1], tiny_llama(layers=2))


def test_verify_notices_a_damaged_file(llama, tmp_path):
    folder = shutil.copytree(llama[1], tmp_path / "copy")
    library = next(folder.glob("*.so"))
    library.write_bytes(library.read_bytes()[::-1])
    report = verify(folder)
    assert not report.passed
    assert [check.case for check in report.checks if not check.passed] == [library.name]


def test_verify_notices_a_wrong_kernel(llama, monkeypatch):
    run = Model.run

    def spoiled(*arguments, **options):
        output, *presents = run(*arguments, **options)
        output[0, 0, 0] = np.nan
        return [output, *presents]

    monkeypatch.setattr(Model, "run", spoiled)
    report = verify(llama[1])
    assert not report.passed
    assert not any(check.passed for check in checks_of(report, "attention 0"))
    assert_is_json(report)


def test_one_node_that_onnx_runtime_refuses(kernel):
    report = verify(kernel(EXOTIC).folder, attention_model(EXOTIC))
    assert report.passed
    assert phases(checks_of(report, "model")) == {"prefill", "chunk", "decode"}
    assert {check.reference for check in checks_of(report, "model")} == {"ONNX reference"}

    timed = bench(kernel(EXOTIC).folder)
    buckets = kernel(EXOTIC).manifest.attention[0].buckets
    assert {m.bucket for m in timed.attention} == {info.bucket.name for info in buckets}
    assert {m.speedup for m in timed.attention} == {None}
    assert not timed.model


def test_verify_fits_its_inputs_to_a_layer_with_fixed_sizes(build):
    rng, tensor, cache = np.random.default_rng(0), helper.make_tensor_value_info, [2, 1, 12, 16]
    constants = {"w": (8, 64), "cos": (15, 8), "sin": (15, 8)}
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["qkv"]),
        helper.make_node(
            "GroupQueryAttention", ["qkv", "", "", "k0", "v0", "lengths", "total", "cos", "sin"],
            ["y", "k1", "v1"], domain="com.microsoft", num_heads=2, kv_num_heads=1, do_rotary=1,
        ),
    ]  # fmt: skip
    inputs = [
        tensor(n, TensorProto.FLOAT, s) for n, s in [("x", [2, 1, 8]), ("k0", cache), ("v0", cache)]
    ]
    inputs += [
        tensor("lengths", TensorProto.INT32, [2, 1]),
        tensor("total", TensorProto.INT32, [1]),
    ]
    outputs = [
        tensor(n, TensorProto.FLOAT, s)
        for n, s in [("y", [2, 1, 32]), ("k1", cache), ("v1", cache)]
    ]
    weights = [numpy_helper.from_array(rng.random(s, np.float32), n) for n, s in constants.items()]
    model = attention_model(EXOTIC)
    model.graph.CopyFrom(helper.make_graph(nodes, "layer", inputs, outputs, weights))
    report = verify(build(model), model)
    assert report.passed
    assert [c.case for c in checks_of(report, "model")] == [
        "decode, 1 token",
        "decode, 1 token after 11",
    ]


def test_verify_invents_inputs_for_other_spellings_of_attention(build):
    tensor, rows = helper.make_tensor_value_info, {"past": "past", "present": "past + sequence"}
    new = [tensor(n, TensorProto.FLOAT, ["batch", "sequence", 32]) for n in ("q", "k", "v", "y")]
    pasts, presents = (
        [tensor(f"{side}_{kind}", TensorProto.FLOAT, ["batch", 2, size, 16]) for kind in "kv"]
        for side, size in rows.items()
    )
    node = helper.make_node(
        "Attention", ["q", "k", "v", "", "past_k", "past_v"], ["y", "present_k", "present_v"],
        q_num_heads=2, kv_num_heads=2, is_causal=1,
    )  # fmt: skip
    graph = helper.make_graph([node], "standard", new[:3] + pasts, new[3:] + presents)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    report = verify(build(model), model)
    assert report.passed
    assert phases(checks_of(report, "model")) == {"prefill", "chunk", "decode"}


@pytest.mark.thorough
def test_a_source_that_only_grows_its_cache_is_fed_that_way(build, exports, ort):
    source = exports / "old-llama-mha-fp32"
    folder = build(source)
    report = verify(folder, source)
    assert report.passed
    assert all("ONNX Runtime" in check.reference for check in checks_of(report, "model"))
    assert phases(checks_of(report, "model")) == {"prefill", "decode"}  # it cannot run a chunk
    assert {m.bucket for m in bench(folder, source).model if m.speedup} == {"prefill", "decode"}


def test_bench_times_onnx_runtime_beside_attention_with_folded_rotary(kernel, ort):
    spec = AttentionSpec(2, 1, 16, "float16", rotary_size=16, positions="exact", wide_tables=True)
    report = bench(kernel(spec).folder, tokens=3, past=16)
    assert report.attention[0].speedup and not any("ONNX Runtime" in x for x in report.notes)


def test_bench_times_attention_and_the_model_beside_onnx_runtime(llama, ort):
    report = bench(llama[1], llama[0], threads=1)
    assert (report.threads, report.ort_version) == (1, ort.__version__)
    assert {m.bucket for m in report.model} == {"prefill", "decode"}
    for m in report.attention + report.model:
        assert m.speedup == pytest.approx(m.ort_seconds / m.seconds)
    assert not any("differs" in note for note in report.notes)
    assert any("after 2047" in note for note in report.notes)  # beyond this model's context
    assert_is_json(report)


def test_bench_takes_a_batch_and_lengths(llama, ort):
    report = bench(llama[1], llama[0], batch=3, past=20, threads=1)
    timed = [*report.attention, *report.model]
    assert [(m.batch, m.new_tokens, m.past_tokens) for m in timed] == [(3, 1, 20)] * 2
    assert all(m.speedup and m.tokens_per_second == 3 / m.seconds for m in timed)
    assert not report.notes


def test_bench_works_without_onnx_runtime(llama, without_ort):
    report = bench(llama[1], llama[0])
    assert report.ort_version is None
    assert report.model
    assert {m.ort_seconds for m in report.attention + report.model} == {None}


def test_no_side_is_timed_while_the_others_threads_spin(monkeypatch):
    pool = SimpleNamespace(spins=0, cpu_seconds=0)

    def process_time():
        if pool.spins:
            pool.spins, pool.cpu_seconds = pool.spins - 1, pool.cpu_seconds + 1
        return pool.cpu_seconds

    def call():
        spins_at_start.append(pool.spins)
        pool.spins = 6

    spins_at_start = []
    monkeypatch.setattr("time.process_time", process_time)
    race({"ours": call, "rival": call}, rounds=2, burst=0)
    assert spins_at_start == [0] * 4


SCRIPTS = {
    "attention.py": (
        "--geometry 4,2,32 --shape 1,700 --feature window-full-cache --rounds 1",
        "| window-full-cache | decode | the rival | 1 |",
    ),
    "whole_model.py": (
        "{source} --artifact {artifact} --context 20 --phase decode --greedy 4 --rounds 1",
        "| 4 of 4 |",
    ),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_benchmark_script_runs(llama, ort, script):
    arguments, expected = SCRIPTS[script]
    words = [word.format(source=llama[0], artifact=llama[1]) for word in arguments.split()]
    command = [sys.executable, BENCHMARKS / script, *words]
    assert expected in subprocess.check_output(command, text=True)


def test_the_sweep_runs():
    command = [sys.executable, "-m", "benchmarks.sweep", "--cases", "3"]
    assert ": 0 failed" in subprocess.check_output(command, text=True, cwd=BENCHMARKS.parent)
