"""Which knobs are tried and which are kept, on made-up times."""

from dataclasses import replace
from math import prod
from pathlib import Path
from random import Random

import pytest

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.support.errors import GqaError
from gqa_compiler.tuning.measure.jobs import Outcome
from gqa_compiler.tuning.measure.judge import FINAL_ROUNDS, Judge
from gqa_compiler.tuning.measure.worker import CallFailedError
from gqa_compiler.tuning.search import agenda
from gqa_compiler.tuning.search.agenda import named
from gqa_compiler.tuning.search.bucket_search import BucketSearch
from gqa_compiler.tuning.search.cost_model import CostModel
from gqa_compiler.tuning.search.metaschedule import sampled
from gqa_compiler.tuning.tuned_model import TunedModel
from gqa_compiler.tuning.usage import Usage, estimated
from gqa_compiler.tuning_db.database import Database
from tests.helpers.paths import DATA
from tests.helpers.tuning_records import record, space_of, task_of

LLAMA = AttentionSpec(32, 8, 128)


def item_of(task, *records, seconds=1):
    return BucketSearch.of(task, seconds, records, task.default)


def made_up_trials(task, count):
    """Only the tile's size matters."""
    tried = sampled(task, [], count, Random(0))
    gains = [2 if knobs.get("key_tile") == 64 else 0.5 for knobs in tried]
    return [replace(record(task, gain=n), knobs=x) for n, x in zip(gains, tried, strict=True)]


@pytest.mark.parametrize("strategy", ["xgboost", "random"])
def test_a_search_tries_each_feasible_candidate_once(strategy):
    task, rng = task_of("decode", MatMul(64, 64, "float32")), Random(0)
    search = item_of(task)
    while batch := search.next_batch(8, strategy, [], rng):
        search.history.records += [record(task, **knobs) for knobs in batch]
    (choices,) = task.generators
    distinct = {frozenset(knobs.items()) for knobs in search.proposed}
    assert len(distinct) == len(search.proposed) == prod(map(len, choices.values()))


def test_infeasible_knobs_are_never_proposed():
    task = task_of("prefill-long", LLAMA, "x86-64-v3")
    for knobs in sampled(task, [], 40, Random(0)):
        assert knobs["row_vectors"] * max(knobs["qk_keys"], knobs["pv_channels"]) <= 12


@pytest.mark.parametrize("teacher", ["itself", "another shape", "another device", "a release"])
def test_the_cost_model_learns_from(teacher):
    task = task_of("decode-8k", LLAMA)
    known = made_up_trials(
        {
            "another shape": task_of("decode-1k", AttentionSpec(16, 4, 64)),
            "another device": task_of("decode-8k", LLAMA, "x86-64-v3"),
        }.get(teacher, task),
        32,
    )
    if teacher == "a release":
        known = [replace(x, key=replace(x.key, schedule_version=0)) for x in known]
    search = item_of(task, *known * (teacher == "itself"))
    proposed = search.next_batch(8, "xgboost", known, Random(0))
    assert sum(knobs["key_tile"] == 64 for knobs in proposed) >= 7


def test_the_first_releases_records_warm_a_search():
    released = Database(DATA / "format_1" / "tuned").read().records
    task = task_of("decode-8k", LLAMA)
    assert CostModel(task, [], released, Random(0)).is_warm
    assert not CostModel(
        task_of("decode", MatMul(64, 64, "float32")), [], released, Random(0)
    ).is_warm


def test_a_stale_winner_is_tried_first():
    task = task_of()
    item = item_of(task, record(version=0, key_tile=64, tasks_per_thread=8, knob_that_is_gone=1))
    assert item.history.length == 0
    first, *_ = item.next_batch(4, "xgboost", [], Random(0))
    assert first == task.default | {"key_tile": 64, "tasks_per_thread": 8}


def test_trials_go_where_the_time_goes():
    searches = [
        item_of(task_of(name, LLAMA), seconds=n) for name, n in [("decode-1k", 1), ("decode-8k", 4)]
    ]
    assert sum(1 for _ in agenda.rounds(searches, [], 40, 1, "random", Random(0), reach_all=False))
    assert [len(search.proposed) for search in searches] == [8, 32]


@pytest.mark.parametrize(
    ("usage", "context", "timed"),
    [
        (Usage(), None, {"decode-1k": 512, "prefill-1k": 512}),
        (Usage(8, 6000, 0), None, {"prefill-long": 2048}),
        (Usage(8, 6000, 100), 300, {"decode-1k-batched": 300, "short-prompt-1k": 256}),
    ],
)
def test_only_the_workloads_buckets_are_tuned_within_the_context(usage, context, timed):
    tasks = list(agenda.within(space_of(AttentionSpec(64, 8, 64), "znver5").tasks(), context))
    demands = estimated({tasks[0].space.workload: 1}, usage.steps("cpu", context))
    assert {x.bucket.name: x.typical.length for x, _ in agenda.weighed(tasks, demands, [])} == timed


def test_a_workload_is_cut_to_the_context():
    lengths = Usage(1, 200, 100).lengths
    assert [lengths(n) for n in (None, 300, 256, 64)] == [(200, 100)] * 2 + [(156, 100), (32, 32)]


def test_a_models_products_and_layers_are_counted():
    calls = TunedModel(tiny_llama(), "cpu", None, shipped=False).calls
    assert [n for workload, n in calls.items() if isinstance(workload, AttentionSpec)] == [2]
    assert sum(n * x.products for x, n in calls.items() if isinstance(x, MatMul)) == 2 * 5 + 1


def test_buckets_are_named_by_prefix_or_glob():
    def names(*patterns):
        return [task.bucket.name for task in named(space_of().tasks(), patterns)]

    assert names("decode") == ["decode-1k", "decode-8k", "decode-long"]
    assert names("decode-8k*") == ["decode-8k", "decode-8k-batched"]
    with pytest.raises(GqaError, match=r"no bucket 'decoder'.*decode-1k"):
        names("decoder")


class Script:
    """A runner for which the default takes a second, and a candidate what `seconds` says."""

    def __init__(self, seconds):
        self.seconds = seconds

    def slots(self):
        return 1

    def run(self, job):
        others = [[self.seconds(job, n) for n in range(job.rounds)] for _ in job.artifacts[1:]]
        return Outcome("a device", [[1.0] * job.rounds, *others])


def judged(tmp_path, runner):
    history = item_of(task_of()).history
    judge = Judge(runner, Database(tmp_path), lambda *_: Path(), None, print)
    judge.try_out(history, [record(key_tile=64).knobs])
    judge.conclude(history)
    return history


@pytest.mark.parametrize(
    ("seconds", "setback"),
    [
        (lambda job, n: 0.5, None),
        (lambda job, n: 1.0 if job.rounds == FINAL_ROUNDS else 0.5, "again it was 1.00x, below"),
        (lambda job, n: 0.5 if n % 3 or n < 2 else 1.1, "won only 11 of 15 rounds"),
        (lambda job, n: 0.5 if job.cold else 1.1, "with a warm cache"),
        (
            lambda job, n: 1.1 if job.step == task_of().smallest else 0.5,
            "0.91x on the bucket's smallest",
        ),
    ],
    ids=["faster", "lucky once", "erratic", "slower when warm", "slower on a small call"],
)
def test_a_winner_must_win_again(tmp_path, capsys, seconds, setback):
    winner, kept = judged(tmp_path, Script(seconds)).winner, setback is None
    assert (winner.knobs != task_of().default, winner.gain) == (kept, 2 if kept else 1)
    assert winner in Database(tmp_path).read().records
    assert (setback or "Confirmed") in capsys.readouterr().out.splitlines()[-1]


def test_knobs_are_not_blamed_for_a_device_that_runs_nothing(tmp_path):
    class Broken(Script):
        def run(self, job):
            raise CallFailedError("no device")

    with pytest.raises(GqaError, match=r"default kernel .* no device"):
        judged(tmp_path, Broken(None))
    assert not Database(tmp_path).read().records
