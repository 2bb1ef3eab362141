"""`gqac profile`: which calls it times, what it says that they cost, and its trace."""

import json
from itertools import pairwise

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.profiling import measure
from gqa_compiler.profiling.clocks import step_seconds
from gqa_compiler.profiling.report import Limits, ProfileReport
from gqa_compiler.profiling.shape import StepShape, asked_for
from gqa_compiler.profiling.steps import make_step
from gqa_compiler.profiling.trace import check_writable, write_trace
from tests.helpers.generation import without_step
from tests.helpers.paths import DATA
from tests.helpers.text_models import parse


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(measure, "SECONDS", 0)


def labelled(step, label):
    return [call for call in step.calls if call.label.endswith(label)]


@pytest.mark.any_target
def test_the_calls_of_generations_step_are_timed_with_their_nodes(llama, tmp_path):
    source, folder = llama
    report = gqa_compiler.profile(folder, batch=3, tokens=2, past=40, trace=tmp_path / "t.json")
    (step,) = report.steps
    assert step.shape == StepShape(3, 2, 40)
    heavy = {x.name for x in source.graph.node if x.op_type in ("MatMul", "GroupQueryAttention")}
    assert heavy <= {node for call in step.calls if call.seconds > 0 for node in call.nodes}
    assert step.calls[-1].label == "sample"
    assert sum(kernel.calls for kernel in step.kernels) == len(step.calls)
    assert sum(kernel.seconds for kernel in step.kernels) == pytest.approx(step.kernel_seconds)

    assert min(report.limits.bytes_per_second, report.limits.operations_per_second["float32"]) > 0
    (head,) = labelled(step, "128x320")
    assert head.operations == 2 * 3 * 128 * 320  # only each sequence's last token
    attention = labelled(step, "attention")[0]
    assert attention.operations == 4 * 128 * 3 * (41 + 42)
    assert attention.bytes == 4 * (2 * 64 * 3 * 42 + 2 * 128 * 6)

    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["args"]["nodes"] for event in slices[:-1]] == [x.nodes for x in step.calls]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))


@pytest.mark.any_target
def test_a_whole_step_is_timed_on_any_device(llama):
    step = make_step(gqa_compiler.load(llama[1]), StepShape(2, 1, 8))
    assert step_seconds(step, measure.burst_length(step)) > 0


def test_each_interval_goes_to_its_call_beside_the_limit_that_binds(llama, monkeypatch):
    class Clock:
        """Call n takes n microseconds, and a reading 50 ns."""

        def __init__(self, step, calls):
            self.stamps = lambda: [np.cumsum([0, *range(50, 1000 * n, 1000), 50]) for n in calls]

    monkeypatch.setattr(measure, "make_clock", Clock)
    limits = Limits(1e9, {"float32": 1e10})
    step = measure.measure(make_step(gqa_compiler.load(llama[1]), StepShape(1, 100)), limits)
    assert [round(x.seconds * 1e9) for x in step.calls[:3]] == [0, 1000, 2000]
    (head,), first = labelled(step, "128x320"), labelled(step, "128x192x2")[0]
    assert (head.bound, head.limit_seconds) == ("memory", 4 * (128 * 320 + 128 + 320) / 1e9)
    assert (first.bound, first.limit_seconds) == ("arithmetic", 4 * 100 * 128 * 192 / 1e10)


def test_a_model_without_a_step_runs_one_sequence(llama):
    step = make_step(without_step(llama[1]), StepShape(4, 5, 20))
    assert "one by one" in step.notes[0]
    profile = measure.measure(step)
    assert profile.shape == StepShape(1, 5, 20)
    assert labelled(profile, "128x320")[0].operations == 2 * 128 * 320


def test_another_graph_needs_its_source(build, monkeypatch):
    monkeypatch.setattr("gqa_compiler.profiling.run._limits", lambda *_: None)
    graph = parse("(float[b, s, 8] x) => (float[b, s, 8] y) { [root] y = Sqrt(x) }")
    folder = build(graph)
    with pytest.raises(GqaError, match=r"not a language model\. Give its source"):
        gqa_compiler.profile(folder)
    report = gqa_compiler.profile(folder, graph, batch=2, tokens=3)
    (call,) = report.steps[0].calls
    assert (call.nodes, call.bytes) == (["root"], 2 * 4 * 2 * 3 * 8)


def test_a_graph_without_a_cache_gets_tokens_and_positions_that_it_has(build, monkeypatch):
    monkeypatch.setattr("gqa_compiler.profiling.run._limits", lambda *_: None)
    monkeypatch.setattr("gqa_compiler.profiling.measure.SECONDS", 0)
    text = """(int64[batch, s] input_ids, int64[batch, s] position_ids) => (y) {
        words = Gather(table, input_ids)  places = Gather(table, position_ids)
        y = Add(words, places)
    }"""
    graph = parse(text, table=np.ones((128, 4), np.float32))
    assert [step.shape.past for step in gqa_compiler.profile(build(graph), graph).steps] == [0, 0]


def test_an_artifact_of_format_1_is_refused_with_advice():
    with pytest.raises(GqaError, match=r"earlier release.*Compile the model again"):
        gqa_compiler.profile(DATA / "format_1" / "cpu")


def test_a_trace_replaces_only_a_trace(tmp_path):
    trace, other = tmp_path / "trace.json", tmp_path / "manifest.json"
    write_trace(ProfileReport("cpu", "any", 1, None, [], []), trace)
    check_writable(trace)
    other.write_text("{}")
    with pytest.raises(GqaError, match="not an earlier trace"):
        gqa_compiler.profile(tmp_path, trace=other)
    assert other.read_text() == "{}"


def test_lengths_stay_within_the_context():
    assert asked_for(4, None, None, 100) == [StepShape(1, 100), StepShape(4, 1, 99)]
    with pytest.raises(GqaError, match="do not fit the model's context of 100"):
        asked_for(None, None, 100, 100)
    with pytest.raises(GqaError, match="above the limit"):
        asked_for(4096, 4096, 0)


def test_a_window_limits_the_work_of_attention():
    shape = StepShape(2, 3, 4)
    assert (shape.keys(0), shape.pairs(0, 1), shape.pairs(0, 0)) == (14, 2 * 18, 2 * 21)
    assert (shape.keys(2), shape.pairs(6, 1)) == (8, 2 * 17)
