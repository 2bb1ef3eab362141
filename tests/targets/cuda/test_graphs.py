"""Calls that the library replays as graphs, and calls that it queues, on a GPU."""

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from tests.helpers.nvidia import needs_gpu
from tests.helpers.text_models import normal, parse

pytestmark = needs_gpu

GRAPH = """(float[9, 64] table, int64[n] ids) => (float[n, 64] y) {
    x = Gather(table, ids)
    a = Softmax(x)  b = Softmax <axis=0> (a)  c = Softmax(b)  d = Softmax <axis=0> (c)
    e = Softmax(d)  f = Softmax <axis=0> (e)  g = Softmax(f)  y = Add(g, x)
}"""


@pytest.fixture
def model(build):
    return gqa_compiler.load(build(parse(GRAPH), target="cuda"))


def feeds(*ids):
    return {"table": normal(9, 64), "ids": np.array(ids)}


def test_replays_follow_their_inputs_as_shapes_come_and_go(model, ort):
    session = ort.InferenceSession(parse(GRAPH).SerializeToString())
    for count in [2] * 12 + [3] * 12 + [500] * 12 + [2] * 12:
        first, second = (feeds(*np.random.default_rng().integers(9, size=count)) for _ in range(2))
        expected = [session.run(None, x)[0] for x in (first, second, first)]
        queued = [model.submit(first), model.submit(second)]
        results = [*model.read(queued[0]), *model.read(queued[1]), *model.run(None, first)]
        np.testing.assert_allclose(results, expected, atol=1e-5)


def test_a_replay_reports_its_fault_to_its_own_reader(model):
    for _ in range(20):
        good, bad = model.submit(feeds(1, 2)), model.submit(feeds(1, 9))
        model.read(good)
        with pytest.raises(GqaError, match="index 9 is outside"):
            model.read(bad)
