"""Linear attention and its convolution. benchmarks/recurrent_sweep.py tries more seeds."""

import numpy as np
import pytest
from onnx import helper

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.compiler.analysis import analyze
from gqa_compiler.reference.graph import GraphReference
from tests.helpers.recurrent_models import KINDS, convolution, gated_delta_net, linear_attention
from tests.helpers.text_models import assert_same, session

pytestmark = pytest.mark.any_target


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_seeded_node_matches_its_reference(build, kind, seed):
    node = kind(seed)
    node.check(gqa_compiler.load(build(node.model)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_is_onnx_runtimes(ort, kind):
    compared = 0
    for node in map(kind, range(24)):
        feeds = node.feeds(2, 5)
        if all(x.dtype != np.float16 for x in feeds.values()):
            expected = session(ort, node.model).run(None, feeds)
            assert_same(GraphReference(node.model).run(feeds).values(), expected, 2e-5)
            compared += 1
    assert compared > 6


def test_wrong_cumulative_lengths_are_refused(build):
    node = gated_delta_net(0)
    model, feeds = gqa_compiler.load(build(node.model)), node.feeds(2, 3)
    for bounds in ([1, 3, 6], [0, 3, 5], [0, 9, 6], [0, -1, 6]):
        with pytest.raises(GqaError, match="cumulative lengths must rise from 0 to 6"):
            model.run(None, feeds | {"bounds": np.array(bounds, np.int32)})


@pytest.mark.parametrize(
    ("kind", "attribute"),
    [
        (linear_attention, "state_window"),
        (gated_delta_net, "state_update_capacity"),
        (convolution, "state_window"),
        (convolution, "input_channels"),
    ],
)
def test_what_only_speculative_decoding_needs_is_refused_by_name(kind, attribute):
    model = kind(0).model
    model.graph.node[0].attribute.append(helper.make_attribute(attribute, 2))
    assert f"{attribute}=2" in analyze(model).problems[0].reason
