"""The kernels that a device's features choose. `pytest --dawn` runs them on the machine's GPU."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cases import Case, check_call
from gqa_compiler.reference.feeds import Shape
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.reference.paged_feeds import PagedShape
from tests.helpers.attention_cases import assert_agrees
from tests.helpers.expert_models import quantized_experts_model
from tests.helpers.paths import JS_SOURCES
from tests.helpers.product_models import (
    ROUNDING,
    on_the_int8_grid,
    product_case,
    products,
    quantized,
)
from tests.helpers.text_models import assert_same, normal, parse

pytestmark = pytest.mark.thorough
HALF_WEIGHTS = 2**-9  # they are rounded, and so is the result


def kernels_run(model):
    """The kinds of the modules that the latest call dispatched."""
    plan = json.loads((model.folder / "plan.json").read_bytes())
    steps = model._dispatcher.running
    return {plan["shaders"][step["shader"]]["file"].rsplit("_", 1)[0] for step in steps}


@pytest.fixture
def load(build):
    return lambda graph, device: gqa_compiler.load(build(graph, target="webgpu"), device=device)


@pytest.mark.parametrize(
    "case",
    [
        (128, 200, "float16", True, 4, 32, None),
        (96, 70, "float16", True, 8, 16, "packed"),
        (64, 33, "float16", False),
    ],
    ids=["int4", "int8", "dense"],
)
def test_products_on_subgroup_matrices(load, matrix_device, case):
    graph, exact = product_case(*case)
    model = load(graph, matrix_device)
    feeds = {
        "x": normal(150, case[0], dtype="float16"),
        "skip": normal(150, case[1], dtype="float16"),
    }
    assert_same(model.run(None, feeds), [exact(**feeds).astype("float16")], HALF_WEIGHTS)
    assert kernels_run(model) == {"multiply_fragments"}


def test_subgroup_matrices_take_an_input_beyond_float16(load, matrix_device):
    graph = """(float16[r, 64] x) => (float16[r, 32] y) {
        square = Mul(x, x)
        y = MatMul(square, w)
    }"""
    w = normal(64, 32, dtype="float16") / 1024
    model, x = load(parse(graph, w=w), matrix_device), normal(40, 64, dtype="float16")
    sizes = 2.0 ** (np.arange(40)[:, None] % 9)
    x = (x * sizes).astype("float16")
    (y,), exact = model.run(None, {"x": x}), x.astype("float64") ** 2 @ w
    assert_same([y / sizes**2 * 64], [exact / sizes**2 * 64], HALF_WEIGHTS)
    assert "scale_to_halves" in kernels_run(model)


def test_experts_on_subgroup_matrices(load, matrix_device):
    graph = quantized_experts_model(4, 32, False, "float16")
    model = load(graph, matrix_device)
    feeds = {"x": normal(120, 64, dtype="float16"), "logits": normal(120, 3, dtype="float16")}
    assert_same(model.run(None, feeds), GraphReference(graph).run(feeds).values(), HALF_WEIGHTS)
    assert {"list_choices", "multiply_fragments"} <= kernels_run(model)


def test_attention_on_subgroup_matrices_follows_a_rising_maximum(load, matrix_device):
    spec = AttentionSpec(4, 1, 48, "float16", bias=True, sink="per_head", rotary_size=16)
    model = load(attention_model(spec), matrix_device)
    for shape in Shape(40, (300,), capacity=340), Shape(90, (0, 3), (90, 7), capacity=100):
        feeds = Case(spec, shape, masked=True).feeds()
        feeds["attention_bias"] += np.arange(shape.total, dtype="float16") / 8
        assert all(x.passed for x in check_call(spec, feeds, model.run, inplace=True))
        assert "attend_fragments" in kernels_run(model)


def test_paged_attention_on_subgroup_matrices(load, matrix_device):
    spec = AttentionSpec(2, 1, 80, "float16", window=100, pool="heads_first")
    model, shape = load(attention_model(spec), matrix_device), PagedShape((50, 1, 20), (9, 40, 150))
    assert_agrees(model, [Case(spec, replace(shape, holes=0.3), inplace=True)])
    assert "attend_fragments" in kernels_run(model)


def test_products_in_integers(load, dawn_device):
    forms = [(4, 32, None, "float16"), (8, 64, "packed", "float32"), (4, 128, "float", "bfloat16")]
    matrices = [(96 + 32 * i, 70, *form) for i, form in enumerate(forms)]
    graph = products(matrices, level=4)
    device = dawn_device.offering({"packed-dot"})
    model = load(graph, device)
    feeds = {f"x{i}": on_the_int8_grid(70, m[0], m[5]) for i, m in enumerate(matrices)}
    exact = GraphReference(graph).run(feeds).values()
    for y, expected in zip(model.run(None, feeds), exact, strict=True):
        assert_same([y], [expected], ROUNDING[y.dtype.name])
    assert kernels_run(model) == {"round_to_int8", "multiply_integers"}
    feeds["x1"][:4, 40] = np.nan, np.inf, -np.inf, 0
    feeds["x1"][3] = 0
    y = model.run(["y1"], feeds)[0]
    assert not np.isfinite(y[:3]).any()
    assert not y[3].any()
    assert np.isfinite(y[4:]).all()


@pytest.mark.parametrize("width", [36, 1160])
def test_a_norm_joins_the_product_of_one_row(load, dawn_device, width):
    graph = f"""(float[r, {width}] x, float[r, {width}] skip) => (float[] y, float[] total) {{
        n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, g)
        y = com.microsoft.MatMulNBits <K={width}, N=20, block_size=32> (n, w, s)
    }}"""
    codes, scales = quantized(width, 20, 4, 32, None, "float32")
    model = load(graph := parse(graph, g=normal(width), w=codes, s=scales), dawn_device)
    assert "subgroups" in dawn_device.offers
    for rows, kernels in (1, {"multiply_normed_row"}), (3, {"normalize_rows", "multiply_rows"}):
        feeds = {"x": normal(rows, width), "skip": normal(rows, width, seed=1)}
        assert_same(model.run(None, feeds), GraphReference(graph).run(feeds).values())
        assert kernels_run(model) == kernels


def test_large_tables_are_cut_into_parts(build, default_device, dawn_device, monkeypatch):
    monkeypatch.setattr("gqa_compiler.schedules.webgpu.limits.MOST_WEIGHT_BYTES", 9000)
    codes, scales = quantized(32, 1500, 4, 32, None, "float32")
    graph = """(int64[n] ids, float[r, 32] x) => (float[] tied, float[] plain, float[] y) {
        table = Reshape(codes, shape)
        tied = com.microsoft.GatherBlockQuantized <block_size=32> (table, ids, scales)
        plain = Gather(rows, ids)
        y = com.microsoft.MatMulNBits <K=32, N=1500, block_size=32, accuracy_level=4> (
            x, codes, scales, "", "", bias
        )
    }"""
    constants = {"shape": [1500, 16], "rows": normal(1500, 7), "bias": normal(1500)}
    folder = build(graph := parse(graph, codes=codes, scales=scales, **constants), target="webgpu")
    weights = json.loads((folder / "plan.json").read_bytes())["programs"][0]["weights"]
    assert len(weights) == 6 + 6 + 1
    assert max(size for _, size in weights) <= 9000
    for device, rows in (default_device, 1), (default_device, 40), (dawn_device, 40):
        ids = np.array([0, 255, 256, 1279, 1280, -1])
        feeds = {"ids": ids, "x": on_the_int8_grid(rows, 32, "float32")}
        model = gqa_compiler.load(folder, device=device)
        assert_same(model.run(None, feeds), GraphReference(graph).run(feeds).values())


def test_long_work_is_split_over_submits(load, default_device, monkeypatch):
    w, submits = normal(16, 16) / 4, []
    graph = """(float[r, 16] x) => (float[r, 16] y) {
        a = MatMul(x, w)  b = MatMul(a, w)  y = MatMul(b, w)
    }"""
    model, x = load(parse(graph, w=w), default_device), normal(10, 16)
    monkeypatch.setattr("gqa_compiler.runtime.webgpu_dispatcher._WORK_PER_SUBMIT", 2 * x.size * 16)
    encode = model.gpu.encode
    monkeypatch.setattr(model.gpu, "encode", lambda x: submits.append(len(x)) or encode(x))
    assert_same(model.run(None, {"x": x}), [x @ w @ w @ w])
    assert submits == [2, 1]


def test_javascript_splits_long_work_and_drops_a_feature_that_does_not_compile(with_package):
    code = """
        const { Commands } = await import(`${folder}commands.js`);
        const { planFeatures } = await import(`${folder}features.js`);
        const device = await requestDevice({ gpu });
        const [commands, submits] = [new Commands(device), spy(device.queue, "submit")];
        const counts = [2 ** 40, 2 ** 35, 2 ** 35, 1].map((work) => {
            commands.makeRoomFor(work);
            return submits.length;
        });
        const all = [...(await planFeatures(device))];
        const create = device.createShaderModule.bind(device);
        device.createShaderModule = ({ code }) => create({ code: code.replace("_id", "_name") });
        return [counts, all, [...(await planFeatures(device))]];
    """
    counts, offered, left = with_package(JS_SOURCES, code)
    assert counts == [0, 1, 1, 2]
    assert (offered, left) == (["packed-dot", "subgroups"], ["packed-dot"])
