"""Which knobs a compile takes, and that any of them give right answers."""

from dataclasses import replace
from itertools import product
from random import Random
from unittest.mock import ANY

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler.artifact.manifest import RecordUse
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.reference.cases import Case
from gqa_compiler.reference.feeds import step_shape
from gqa_compiler.support.errors import GqaWarning
from gqa_compiler.tuning.upkeep import prune
from gqa_compiler.tuning_db import lookup
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.lookup import RecordLookup
from tests.helpers.random_cases import random_cases, random_spec
from tests.helpers.tuning_records import SPEC, database, record, space_of, task_of


def random_winner(task, rng):
    while True:
        choices = rng.choice(task.generators)
        if task.allows(knobs := {name: rng.choice(values) for name, values in choices.items()}):
            return replace(record(task), knobs=knobs)


def served(schedule, *sizes):
    return next(info for info in schedule if all(info.bucket.conditions(*sizes)))


def test_the_order_is_users_shipped_nearest_default(tmp_path, monkeypatch):
    neighbour = task_of(workload=replace(SPEC, heads=8, kv_heads=4))
    near = database(tmp_path / "near", record(neighbour, gain=9, key_tile=32))
    first = database(tmp_path / "first", record(key_tile=128), record(gain=1.1, key_tile=32))
    second = database(tmp_path / "second", record(gain=9, key_tile=64))
    shipped = database(tmp_path / "shipped", record(gain=9, key_tile=32))
    monkeypatch.setattr(lookup, "shipped_database", lambda: Database(shipped))

    def found(*locations, **options):
        info = RecordLookup(locations, **options).find(task_of())
        return info.source, info.knobs["key_tile"]

    assert found(near, first, second) == ("database 2", 128)
    assert found(near) == ("shipped", 32)
    assert found(near, shipped=False) == ("nearest in database 1", 32)
    assert found(shipped=False) == ("default", task_of().default["key_tile"])


def won(gain, threads=2, day=None, trial=8, processor="A"):
    date = day and f"{day}T00:00:00Z"
    return replace(
        record(gain=gain, trial=trial), device=f"{processor}, {threads} threads", date=date
    )


@pytest.mark.parametrize(
    ("chosen", "other"),
    [
        (won(1.1, threads=2), won(2, threads=1)),
        (won(1.1, threads=4), won(2, threads=64, day="2027-01-01")),
        (won(1.0, day="2027-01-02", trial=9), won(2, day="2027-01-01")),
        (won(1.0, day="2027-01-02"), won(2)),
        (won(2, day="2027-01-01"), won(1.1, day="2027-01-02", trial=4)),
        (won(2, day="2027-01-01"), won(1.1, day="2027-01-02", processor="B")),
        (won(1.1, day="2027-09-01", trial=4, processor="B"), won(2, day="2027-01-01")),
    ],
    ids=["threads", "nearest", "retuned", "undated", "shorter", "elsewhere", "much later"],
)
def test_threads_and_age_count_before_the_gain(tmp_path, chosen, other):
    for _ in range(2):
        found = RecordLookup([database(tmp_path, chosen, other)], threads=2).find(task_of())
        assert found.record == chosen.id
        prune(tmp_path)
    assert len(Database(tmp_path).read().records) == len({chosen.threads, other.threads})


def elsewhere(**changes):
    return replace(record(), key=replace(record().key, **changes))


@pytest.mark.filterwarnings("ignore:.*skipped a")
@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([], "it is empty"),
        ([elsewhere(target="cuda")], "for --target cuda, not cpu"),
        ([elsewhere(target="cuda"), elsewhere(arch="other")], "for --arch other, not"),
        ([elsewhere(spec=MatMul(8, 8, "float32"))], "other shapes"),
        ([record(version=0)], "renews them"),
        ([record(kind="trial")], "unfinished"),
        ([record(key_tile=7)], "outside the search space"),
    ],
)
def test_a_database_that_serves_nothing_says_why(tmp_path, records, cause):
    choose = RecordLookup([database(tmp_path, *records)], shipped=False)
    choose(space_of())
    use = choose.use()
    assert (use.kernels, use.with_record) == (1, 0)
    assert cause in use.notes[0]


def test_the_kernels_that_took_a_record_are_counted(tmp_path):
    product = MatMul(300, 70, "float32")
    faster = replace(record(task_of("decode-8k"), key_tile=32), device="A, 8 threads")
    database(tmp_path, record(), faster, record(task_of("decode", product)))
    choose = RecordLookup([tmp_path], shipped=False, threads=1)
    for workload in (SPEC, product, MatMul(8, 8, "float32")):
        choose(space_of(workload))
    assert choose.use() == RecordUse(3, 2, 1, {"database 1": 2}, [ANY])
    assert "timed with --threads 8" in choose.use().notes[0]


def test_a_kernel_with_records_from_two_sources_is_counted_once(tmp_path):
    database(tmp_path, record(), record(task_of("decode-8k", replace(SPEC, heads=8, kv_heads=4))))
    choose = RecordLookup([tmp_path], shipped=False)
    assert {"database 1", "nearest in database 1"} <= {x.source for x in choose(space_of())}
    assert choose.use().by_source == {"database 1": 1}


def test_other_devices_loops_and_unconfirmed_trials_are_not_used(tmp_path):
    mine = record()
    others = [replace(mine.key, arch="other"), replace(mine.key, target="other")]
    others += [replace(mine.key, spec=replace(SPEC, head_size=32))]
    database(tmp_path, record(kind="trial"), *(replace(mine, key=key) for key in others))
    assert {info.source for info in RecordLookup([tmp_path])(space_of())} == {"default"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (record(key_tile=1 << 40), "outside the search space"),
        (record(kernel="os.system"), "outside the search space"),
        (record(surprise=1), "outside the search space"),
        (record(version=0), "stale"),
    ],
)
def test_an_unusable_record_is_reported_and_skipped(tmp_path, bad, cause):
    with pytest.warns(GqaWarning, match=f"jsonl:1: .*{cause}"):
        schedule = RecordLookup([database(tmp_path, bad)])(space_of())
    assert {info.source for info in schedule} == {"default"}


@pytest.mark.parametrize("seed", range(12))
def test_a_record_serves_its_own_bucket_and_no_other(tmp_path, seed):
    space = space_of(random_spec(seed))
    tasks, defaults = space.tasks(), RecordLookup(shipped=False)(space)
    task = Random(seed).choice(tasks)
    schedule = RecordLookup([database(tmp_path, record(task))], shipped=False)(space)
    for other in tasks:
        for step in (other.typical, other.smallest):
            info = served(schedule, step.tokens, step.length, step.batch)
            assert (info.source != "default") == (other is task)
    for sizes in product([1, 2, 9, 40, 5000], [1, 600, 1025, 10**6], [1, 2, 99]):
        assert served(schedule, *sizes).knobs == served(defaults, *sizes).knobs


@pytest.mark.parametrize("seed", range(2))
def test_any_knobs_give_right_attention_at_every_length(tmp_path, build, seed):
    rng = Random(seed)
    spec = replace(random_spec(seed), has_past=True, q_norm_epsilon=None, k_norm_epsilon=None)
    tasks = [t for t in space_of(spec).tasks() if t.typical.length < 5000 and t.bucket.batch == 1]
    database(tmp_path, *(random_winner(task, rng) for task in rng.sample(tasks, 5)))
    model = gqa_compiler.load(build(attention_model(spec), db=tmp_path))
    assert sum(info.source == "database 1" for info in model.manifest.attention[0].buckets) == 5
    edges = [Case(spec, step_shape(spec, new, past)) for new in (1, 5) for past in (1023, 1024)]
    for case in [*edges, *random_cases(spec, 6)]:
        assert all(found.passed for found in case.check(model.run)), case


def test_a_matmul_has_a_kernel_for_each_bucket(tmp_path, build):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((300, 70), np.float32)
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]>'
        "product (float[n, 300] x) => (float[n, 70] y) { y = MatMul(x, w) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    decode, _, prefill = space_of(MatMul(300, 70, "float32")).tasks()
    one_row = record(decode, kernel="matvec", register_rows=1, depth_block=64)
    winners = one_row, record(prefill, register_rows=4, task_rows=48)
    model = gqa_compiler.load(build(graph, db=[database(tmp_path, *winners)]))
    taken = [info.record for info in model.manifest.matmuls[0].buckets]
    assert taken == [winners[0].id, None, winners[1].id]
    for rows in (0, 1, 2, 101):
        x = rng.standard_normal((rows, 300), np.float32)
        np.testing.assert_allclose(model.run(None, {"x": x})[0], x @ weight, atol=1e-4)
