"""The model's step before and after a search, on made-up times."""

from itertools import count

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.cli import render_tuning
from gqa_compiler.profiling.shape import StepShape
from gqa_compiler.tuning import whole_model
from gqa_compiler.tuning.baseline import Baseline
from gqa_compiler.tuning.measure.report import StepGain, TuneReport, Untuned, draw
from gqa_compiler.tuning.tuned_model import TunedModel
from gqa_compiler.tuning.usage import Usage
from tests.helpers.tuning_records import record, task_of


def test_the_two_builds_take_turns(llama, monkeypatch):
    steps, turns = [], count()

    def turn(step, burst):
        """The machine slows down, and the second build takes half the time."""
        steps.extend([step] * all(step is not known for known in steps))
        return (100 + next(turns)) / (1 if step is steps[0] else 2)

    monkeypatch.setattr(whole_model, "_turn", turn)
    monkeypatch.setattr(whole_model, "SECONDS", 0)
    gains = whole_model.compare(llama[1], llama[1], [StepShape(2, 1, 30)], 1)
    assert gains == [StepGain(2, 1, 30, 104, 52.5, 5, 5)]


def test_a_record_of_the_default_leaves_the_same_kernels(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(whole_model, "compare", lambda *_: [StepGain(1, 1, 0, 2, 1, 5, 5)])
    monkeypatch.setattr("gqa_compiler.profiling.measure.SECONDS", 0)
    model = TunedModel(llama[0], "cpu", None, shipped=False)
    baseline = Baseline(model, [], Usage(1, 8, 0), tmp_path, 1)
    task = task_of("decode-1k", next(x for x in model.calls if isinstance(x, AttentionSpec)))
    for knobs in ({}, {"key_tile": 32}):
        (gain,) = baseline.compare([record(task, **knobs)]).values()
        assert gain.same_kernels == (not knobs)


def test_the_report_ends_with_the_whole_model_and_what_was_left(capsys, tmp_path):
    step, left = StepGain(1, 1, 512, 0.003, 0.002, 9, 10), Untuned("a <b>", 0.25, "it has no knobs")
    render_tuning.tuned(report := TuneReport("db", 0, 1, [], [step], [left]))
    draw(report, tmp_path / "page.html")
    text, page = capsys.readouterr().out, (tmp_path / "page.html").read_text()
    assert all(part in shown for part in ("1.50x", "9 of 10", "25.0%") for shown in (text, page))
    assert "a &lt;b&gt;" in page
