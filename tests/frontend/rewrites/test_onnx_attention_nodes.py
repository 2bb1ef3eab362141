"""The ONNX project's node tests for Attention, RotaryEmbedding and TensorScatter, compiled."""

import functools

import ml_dtypes
import numpy as np
import onnx
import pytest

import gqa_compiler
from tests.helpers.node_cases import node_cases

CASES_PER_BUILD = 12
BFLOAT16_RTOL = 2**-6  # what ONNX's own test runner allows for this type


def opset(case):
    return case.model.opset_import[0].version


CASES = node_cases(["Attention", "RotaryEmbedding", "TensorScatter"])


def companions(name):
    """The cases that are compiled into one graph with this one."""
    alike = [other for other, case in CASES.items() if opset(case) == opset(CASES[name])]
    start = alike.index(name) // CASES_PER_BUILD * CASES_PER_BUILD
    return tuple(alike[start : start + CASES_PER_BUILD])


@pytest.fixture(scope="module")
def results(build):
    @functools.cache
    def results(names):
        graph, feeds = onnx.GraphProto(name="cases"), {}
        for name in names:
            part = onnx.compose.add_prefix_graph(CASES[name].model.graph, f"{name}/")
            for field in ("node", "input", "output"):
                getattr(graph, field).extend(getattr(part, field))
            inputs, _ = CASES[name].data_sets[0]
            feeds |= {value.name: array for value, array in zip(part.input, inputs, strict=True)}
        model = onnx.helper.make_model(graph, opset_imports=CASES[names[0]].model.opset_import)
        outputs = gqa_compiler.load(build(model)).run(None, feeds)
        return {value.name: array for value, array in zip(graph.output, outputs, strict=True)}

    return results


def test_every_operator_has_cases():
    assert len({case.model.graph.node[0].op_type for case in CASES.values()}) == 3


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_node(results, name):
    case = CASES[name]
    for value, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        actual = results(companions(name))[f"{name}/{value.name}"]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        rtol = BFLOAT16_RTOL if expected.dtype == ml_dtypes.bfloat16 else case.rtol
        np.testing.assert_allclose(
            actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol
        )
