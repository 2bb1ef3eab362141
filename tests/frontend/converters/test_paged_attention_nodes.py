"""PagedAttention nodes: what is refused, and the tools and hosts that run the others."""

import pytest
from onnx import TensorProto, helper

from gqa_compiler import GqaError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import PAGED_INPUTS, AttentionSpec
from gqa_compiler.reference.cases import check_call
from gqa_compiler.reference.paged_feeds import PagedShape, make_paged_feeds
from gqa_compiler.verify.run import verify

SPEC = AttentionSpec(4, 2, 64, "float16", rotary_size=64, pool="rows_first")
MIXED = PagedShape((1, 20, 0), (40, 7, 3))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kv_cache_layout", "LATENT"),
        ("rotary_offset", 8),
        ("v_head_size", 32),
        ("k_cache_dtype", "float4e2m1"),
        ("qk_rotation", "HADAMARD"),
    ],
)
def test_an_attribute_that_is_not_supported_is_named(build, name, value):
    model = attention_model(SPEC)
    model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    with pytest.raises(GqaError, match=name):
        build(model)


def test_slot_mapping_is_refused_by_name(build):
    model = attention_model(SPEC)
    assert len(model.graph.node[0].input) == PAGED_INPUTS.index("slot_mapping")
    model.graph.node[0].input.append("slots")
    model.graph.input.append(helper.make_tensor_value_info("slots", TensorProto.INT32, ["tokens"]))
    with pytest.raises(GqaError, match="slot_mapping is not supported"):
        build(model)


def test_verify_checks_the_kernel_and_the_graph(build):
    model = attention_model(SPEC)
    folder = build(model)
    report = verify(folder, model)
    assert report.passed
    assert {"attention 0", "model"} <= {check.subject for check in report.checks}


def test_onnx_runtime_runs_it_with_our_library(build, ort):
    model = attention_model(SPEC)
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(build(model, attention_only=True) / "libgqa_ort.so"))
    session, feeds = (
        ort.InferenceSession(model.SerializeToString(), options),
        make_paged_feeds(SPEC, MIXED),
    )
    found = check_call(SPEC, feeds, lambda names, x, inplace: session.run(names, x), inplace=False)
    assert not [str(d) for d in found if not d.passed]
