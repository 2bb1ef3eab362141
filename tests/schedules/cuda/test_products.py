"""Dense and quantized products and experts on a GPU."""

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler.reference.dense_ops import matmul_n_bits
from gqa_compiler.reference.expert_ops import mixture_of_experts
from gqa_compiler.reference.graph import GraphReference
from gqa_compiler.verify.run import verify
from tests.helpers.expert_models import WIDTH as EXPERT_WIDTH
from tests.helpers.expert_models import experts_model, quantized_experts_model
from tests.helpers.nvidia import needs_gpu
from tests.helpers.product_models import (
    ONNX_TYPES,
    ROUNDING,
    attribute_text,
    product_case,
    quantized,
)
from tests.helpers.text_models import assert_same, normal, parse

ARCHITECTURES = ["sm_80", "sm_90a"]
# depth, width, dtype, whether it is gated, then any bits, block and zero points. Some end inside a
# vector, a block, a stage or a tile, and the deepest are split between blocks.
PRODUCTS = [
    (576, 200, "float16", True),
    (1024, 2040, "float16", False),
    (1024, 1020, "float16", True, 4, 32, None),
    (512, 2120, "float16", False, 4, 32, None),
    (4104, 77, "bfloat16", False),
    (2308, 132, "float32", True),
    (67, 33, "float16", True),
    (576, 200, "float16", True, 4, 32, None),
    (4096, 70, "float16", False, 4, 128, "packed"),
    (301, 67, "float16", False, 4, 16, "packed"),
    (515, 40, "float16", True, 8, 256, "float"),
    (192, 264, "bfloat16", True, 4, 64, "packed"),
    (320, 33, "bfloat16", False, 8, 16, "packed"),
    (160, 70, "bfloat16", False, 2, 32, None),
    (2304, 72, "float32", True, 4, 32, None),
    (290, 33, "float32", False, 4, 128, "float"),
    (100, 136, "float32", False, 8, 16, "packed"),
]
ROWS = [0, 1, 2, 5, 8, 9, 16, 17, 33, 100, 129, 300, 700, 1100, 2100]


@needs_gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: "-".join(map(str, case)))
def test_products_match_float64(build, case, arch):
    (depth, width, dtype, *_), (graph, exact) = case, product_case(*case)
    model = gqa_compiler.load(build(graph, target="cuda", arch=arch))
    for rows in ROWS:
        feeds = {"x": normal(rows, depth, dtype=dtype), "skip": normal(rows, width, dtype=dtype)}
        assert_same(model.run(None, feeds), [exact(**feeds).astype(dtype)], ROUNDING[dtype])


@needs_gpu
@pytest.mark.parametrize(
    "case",
    [
        (576, 200, "float16", True),
        (4104, 77, "bfloat16", False),
        (8192, 70, "float16", False, 4, 32, None),
        (2304, 72, "float32", True, 4, 32, None),
    ],
    ids=str,
)
def test_a_norm_and_its_product_match_float64(build, case):
    (depth, width, dtype, *_), (graph, exact) = case, product_case(*case)
    gains = normal(depth, dtype=dtype, seed=3)
    norm = parse(
        f"""(T[r, {depth}] a, T[r, {depth}] c) => (T[r, {depth}] sum) {{
            x, , , sum = com.microsoft.SkipSimplifiedLayerNormalization <epsilon=1e-6> (a, c, gains)
        }}""".replace("T[", f"{ONNX_TYPES[dtype]}["),
        gains=gains,
    ).graph
    del graph.graph.input[0]
    graph.graph.node.insert(0, norm.node[0])
    for part in ("input", "output", "initializer"):
        getattr(graph.graph, part).extend(getattr(norm, part))
    model = gqa_compiler.load(build(graph, target="cuda", arch="sm_90a"))
    for rows in (0, 1, 2, 40):
        a, c = (normal(rows, depth, dtype=dtype, seed=seed) for seed in (1, 2))
        total, skip = a.astype(float) + c.astype(float), normal(rows, width, dtype=dtype)
        x = total / np.sqrt(np.mean(total**2, 1, keepdims=True) + 1e-6) * gains.astype(float)
        expected = [exact(x.astype(dtype), skip).astype(dtype), total.astype(dtype)]
        assert_same(model.run(None, {"a": a, "c": c, "skip": skip}), expected, ROUNDING[dtype])


@needs_gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("depth", [72, 2308])
def test_infinite_and_huge_operands_give_what_ort_gives(build, ort, depth, arch):
    largest, weights = np.finfo(np.float32).max, normal(depth, 132) / 8
    weights[3, 5], weights[40, 6], weights[9, 7], weights[11, 8] = np.inf, -np.inf, 0, 1e20
    graph = parse(f"(float[r, {depth}] x) => (float[r, 132] y) {{ y = MatMul(x, w) }}", w=weights)
    model = gqa_compiler.load(build(graph, target="cuda", arch=arch))
    peer = ort.InferenceSession(graph.SerializeToString())
    for rows in [7, 33, 300, 2100]:
        x = normal(rows, depth)
        (ordinary,) = model.run(None, {"x": x})
        x[0, 9], x[1, -1], x[2, 20], x[3, 11], x[4, 1] = np.inf, -np.inf, largest, 1e30, np.nan
        x[5, :2] = np.inf
        (y,) = model.run(None, {"x": x})
        assert_same([y], peer.run(None, {"x": x}), 1e-4)
        np.testing.assert_array_equal(y[6:], ordinary[6:])


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_infinite_input_keeps_its_sign_through_quantized_weights(build, dtype):
    parts = quantized(160, 70, 4, 32, None, dtype)
    sizes = {"K": 160, "N": 70, "bits": 4, "block_size": 32}
    graph = f"""(T[r, 160] x) => (T[r, 70] y) {{
        y = com.microsoft.MatMulNBits <{attribute_text(sizes)}> (x, codes, scales)
    }}""".replace("T[", f"{ONNX_TYPES[dtype]}[")
    model = gqa_compiler.load(build(parse(graph, codes=parts[0], scales=parts[1]), target="cuda"))
    for rows in [2, 100]:
        x = normal(rows, 160, dtype=dtype)
        x[0, 37] = np.inf
        with np.errstate(invalid="ignore"):
            expected = x.astype(np.float64) @ matmul_n_bits(np.eye(160), *parts, **sizes)
        assert_same(model.run(None, {"x": x}), [expected.astype(dtype)], ROUNDING[dtype])


@needs_gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(
    ("dtype", "count", "normalize", "tolerance"),
    [("float32", 5, 1, 1e-4), ("float16", 150, 0, 2**-9), ("bfloat16", 8, 1, 2**-5)],
)
def test_experts_match_the_reference(build, dtype, count, normalize, tolerance, arch):
    settings = {"k": 3, "swiglu_fusion": 1, "normalize_routing_weights": normalize}
    text = attribute_text(settings)
    graph, arrays = experts_model(f'{text}, activation_type="swiglu"', count, 48, dtype)
    model = gqa_compiler.load(build(graph, target="cuda", arch=arch))
    for rows in [1, 3, 40, 300, 1700]:
        x, logits = normal(rows, EXPERT_WIDTH, dtype=dtype), normal(rows, count, dtype=dtype)
        logits[1::2] = logits[1::2].astype(np.float32).round()  # ties
        expected = mixture_of_experts(
            x, logits, *arrays.values(), activation_type="swiglu", **settings
        )
        assert_same(model.run(None, {"x": x, "logits": logits}), [expected], tolerance)
    logits[0] = np.nan
    (y,) = model.run(None, {"x": x, "logits": logits})
    assert np.isnan(y[0]).all()
    assert_same([y[1:]], [expected[1:]], tolerance)


@needs_gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("form", [(4, 32, False, "float32"), (8, 0, True, "float16")])
def test_quantized_experts_match_the_reference(build, form, arch):
    graph, dtype = quantized_experts_model(*form), form[-1]
    model = gqa_compiler.load(build(graph, target="cuda", arch=arch))
    for rows in [1, 30, 400]:
        feeds = {"x": normal(rows, 64, dtype=dtype), "logits": normal(rows, 3, dtype=dtype)}
        expected = GraphReference(graph).run(feeds).values()
        # Both layers' weights and the inner values are rounded to float16; the reference's are not.
        assert_same(model.run(None, feeds), expected, 1e-5 if dtype == "float32" else 2**-8)


@needs_gpu
@pytest.mark.parametrize(
    "name",
    [
        "gemma2-fp32-cpu", "gptoss-fp32-cpu", "llama-bf16-cuda", "llama-dynamo-opset23",
        "llama-fp16-cuda", "llama-fp32-cpu", "llama-fp32-cpu-kvint8", "llama-int4-cpu",
        "llama-int4-webgpu", "llama-int8-cpu", "old-gemma3-fp32-cpu", "old-llama-int4-webgpu",
        "old-llama-mha-fp32", "phi3-fp32-cpu", "qwen2-fp32-cpu", "qwen3-fp16-cuda",
    ],
)  # fmt: skip
def test_every_exported_model_matches_its_reference(build, exports, name):
    report = verify(build(exports / name, target="cuda", arch="sm_90a"), exports / name)
    assert report.passed, [check for check in report.checks if not check.passed]


@needs_gpu
@pytest.mark.parametrize(
    "name", ["llama-int4-cpu", "llama-int4-webgpu", "llama-int8-cpu", "old-llama-int4-webgpu"]
)
def test_each_quantized_node_of_an_export_is_right(build, exports, name):
    """A whole graph's tolerance has room for rounding to int8, which could hide a fault."""
    graph = onnx.load(exports / name / "model.onnx").graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs, nodes, references = [], [], []
    for i, node in enumerate(node for node in graph.node if node.op_type == "MatMulNBits"):
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        parts, text = [arrays[name] for name in node.input[1:]], attribute_text(settings)
        inputs.append(f"{ONNX_TYPES[parts[1].dtype.name]}[r, {settings['K']}] x{i}")
        names = ", ".join(f'"{name}"' for name in node.input[1:])
        nodes.append(f"y{i} = com.microsoft.MatMulNBits <{text}> (x{i}, {names})")
        references.append((parts, settings))
    dtype = parts[1].dtype.name
    outputs = ", ".join(f"{ONNX_TYPES[dtype]}[] y{i}" for i in range(len(nodes)))
    alone = parse(f"({', '.join(inputs)}) => ({outputs}) {{ {' '.join(nodes)} }}", **arrays)
    model = gqa_compiler.load(build(alone, target="cuda", arch="sm_90a"))
    for rows in [1, 37, 300]:
        xs = [normal(rows, settings["K"], dtype=dtype) for _, settings in references]
        expected = [matmul_n_bits(x, *p, **s) for x, (p, s) in zip(xs, references, strict=True)]
        actual = model.run(None, {f"x{i}": x for i, x in enumerate(xs)})
        assert_same(actual, expected, ROUNDING[dtype])
