"""Constants are stored in 16 bits where that is exact, and then give the same answers."""

import numpy as np
import pytest
from onnx import numpy_helper

import gqa_compiler
from gqa_compiler.cli import render
from gqa_compiler.ir.ops.linear import Linear
from gqa_compiler.ir.weights import WeightTable
from gqa_compiler.passes.fuse_epilogues import fuse_epilogues
from gqa_compiler.passes.match_linear import match_linear
from gqa_compiler.passes.narrow_weights import narrow_weights
from tests.helpers.expert_models import WIDTH, experts_model
from tests.helpers.product_models import quantized
from tests.helpers.relax_modules import calls_of, imported
from tests.helpers.text_models import normal, parse, weight_bytes


def exact(dtype, *shape, seed=0):
    return normal(*shape, dtype=dtype, seed=seed).astype(np.float32)


def stored(graph, dtypes=("bfloat16", "float16"), **constants):
    module = imported(parse(graph, **constants), match_linear(), fuse_epilogues())
    return [op.weight_dtype for op in calls_of(narrow_weights(dtypes)(module), Linear)]


@pytest.mark.parametrize(
    ("last", "wanted"),
    [
        (-0.0, "bfloat16"),
        (np.inf, "bfloat16"),
        (2.0**-130, "bfloat16"),
        (1 + 2.0**-10, "float16"),
        (1 + 2.0**-11, "float32"),
        (65536 + 2.0**6, "float32"),
        (2.0**-20 + 2.0**-29, "float32"),
    ],
)
def test_every_value_counts(last, wanted):
    w = np.ones((300, 300), np.float32)
    w[-1, -1] = last
    assert stored("(float[n, 300] x) => (y) { y = MatMul(x, w) }", w=w) == [wanted]


def test_only_the_targets_types_are_used_and_a_gate_has_one():
    graph = "(float[n, 16] x) => (y) { g = MatMul(x, a) u = MatMul(x, b) y = Mul(g, u) }"
    a, b = exact("float16", 16, 16), exact("float16", 16, 16, seed=1)
    assert stored(graph, a=a, b=b) == ["float16"]
    assert stored(graph, ["bfloat16"], a=a, b=b) == ["float32"]
    assert stored(graph, a=a, b=normal(16, 16)) == ["float32"]


@pytest.mark.any_target
@pytest.mark.targets("cpu", "webgpu")
def test_narrow_weights_give_the_same_bits(build, monkeypatch, capsys):
    graph = """(int64[n] ids) => (float[] logits, float[] rows, float[] y, float[] z) {
        x = Gather(table, ids)
        logits = MatMul(x, head)
        rows = Gather(untied, ids)
        flat = Reshape(codes, shape)
        q = com.microsoft.GatherBlockQuantized <block_size=32> (flat, ids, scales)
        y = com.microsoft.MatMulNBits <K=64, N=70, block_size=32, accuracy_level=4> (
            q, codes, scales
        )
        z = MatMul(q, half)
    }"""
    table, (codes, scales) = exact("bfloat16", 70, 301), quantized(64, 70, 4, 32, None, "bfloat16")
    constants = {"table": table, "head": table.T.copy(), "untied": exact("bfloat16", 70, 5)}
    constants |= {"codes": codes, "scales": scales.astype(np.float32), "shape": [70, 32]}
    model = parse(graph, half=exact("float16", 64, 3), **constants)
    narrow = build(model)
    monkeypatch.setattr(WeightTable, "is_exact_in", lambda *_: False)
    wide = build(model)
    assert weight_bytes(narrow) < 0.55 * weight_bytes(wide)
    manifest = gqa_compiler.load(narrow).manifest
    assert manifest.narrowed["bfloat16"] == 70 * (301 + 5 + 2)
    render.artifact(manifest)
    assert "as bfloat16, with the same values" in capsys.readouterr().out
    models = [gqa_compiler.load(folder) for folder in (narrow, wide)]
    for rows in (1, 5, 8, 61):
        ours, expected = (m.run(None, {"ids": np.arange(rows) * 9 % 70}) for m in models)
        for actual, wanted in zip(ours, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.any_target
@pytest.mark.targets("cpu", "webgpu")
def test_each_layer_of_experts_has_its_own_type(build, monkeypatch):
    model, arrays = experts_model('k=2, activation_type="relu"', 3, 24)
    up = next(tensor for tensor in model.graph.initializer if tensor.name == "w1")
    up.CopyFrom(numpy_helper.from_array(arrays["w1"].astype("bfloat16").astype("float32"), "w1"))
    narrow = gqa_compiler.load(build(model))
    assert narrow.manifest.narrowed == {"bfloat16": arrays["w1"].size}
    monkeypatch.setattr(WeightTable, "is_exact_in", lambda *_: False)
    feeds = {"x": normal(9, WIDTH), "logits": normal(9, 3)}
    expected = gqa_compiler.load(build(model)).run(None, feeds)
    np.testing.assert_array_equal(narrow.run(None, feeds), expected)
