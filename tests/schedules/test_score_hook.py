"""A feature that is written into the score hook alone must reach every kernel of every target."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gqa_compiler import load, schedules
from gqa_compiler.attention import score
from gqa_compiler.attention.arithmetic import retyped
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference import oracle
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.schedules.cuda.attention.defaults import default_schedule
from gqa_compiler.schedules.cuda.attention.driver import attention
from gqa_compiler.schedules.cuda.machine import MACHINES
from gqa_compiler.targets.cuda.toolchain import kernel_source

# No other test has this scale, so no kernel that was generated without the feature is reused.
SPEC = AttentionSpec(16, 2, 8, scale=0.37, qk_output="weights")
MODULUS = 23


def term(head, query, key):
    """Differs if any two of them are swapped."""
    return (head * 7 + query * 3 + key) % MODULUS


@pytest.fixture
def new_feature(monkeypatch):
    def logit(spec, arithmetic, dot, head, query, key, bias):
        added = term(head, query, key).astype(retyped(dot, "float32")) * (score.unit(spec) / 8)
        return plain(spec, arithmetic, dot, head, query, key, bias) + added

    plain = score.logit
    monkeypatch.setattr(score, "logit", logit)


@pytest.mark.parametrize(
    ("features", "is_only_scale", "reads_bias"),
    [({}, True, False), ({"softcap": 5.0}, False, False), ({"bias": True}, False, True)],
)
def test_a_trace_says_what_the_hook_does(features, is_only_scale, reads_bias):
    trace = score.Trace(replace(SPEC, **features))
    assert (trace.is_only_scale, trace.reads_bias) == (is_only_scale, reads_bias)


def test_no_kernel_asks_the_spec_about_a_feature_of_the_score():
    sources = {path: path.read_text() for path in Path(schedules.__file__).parent.rglob("*.py")}
    assert not [path for path, text in sources.items() if re.search(r"spec\.(softcap|bias)", text)]


@pytest.mark.parametrize(("target", "bias"), [("cpu", False), ("cpu", True), ("webgpu", False)])
def test_a_new_feature_changes_the_results(request, build, new_feature, target, bias):
    if target == "webgpu":
        request.getfixturevalue("adapter")
    spec = replace(SPEC, bias=bias)
    model = load(build(attention_model(spec), target=target))
    for shape in (Shape(1, (700, 9)), Shape(3, (20, 5)), Shape(70, (0, 0))):
        feeds = make_feeds(spec, shape)
        positions = feeds["seqlens_k"][:, None] + np.arange(1 - shape.sequence, 1)
        heads, keys = np.arange(spec.heads)[:, None, None], np.arange(shape.total)
        added = term(heads, positions[:, None, :, None], keys) / 8
        as_bias = feeds | {"attention_bias": added + feeds.get("attention_bias", 0)}
        expected = oracle.attend(replace(spec, bias=True), as_bias)
        for name in ("output", "output_qk"):
            np.testing.assert_allclose(model.run([name], feeds)[0], expected[name], atol=1e-5)


@pytest.mark.parametrize(("dtype", "count"), [("float16", 3), ("float32", 1)])
def test_a_new_feature_reaches_every_cuda_kernel(new_feature, dtype, count):
    spec, machine = replace(SPEC, head_size=64, dtype=dtype, qk_output="none"), MACHINES["sm_90a"]
    _, *kernels = attention(spec, {machine: default_schedule(spec, machine)})
    attending = [k for k in kernels if str(k.attrs["global_symbol"]).startswith("attend")]
    assert [f"% {MODULUS})" in kernel_source(kernel) for kernel in attending] == [True] * count
