"""Kills, full disks and other processes leave an artifact or a database whole."""

import itertools
import os
import resource
import shutil
import signal
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.artifact.staging import scratch_folder
from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.tuning.upkeep import merge
from gqa_compiler.tuning_db.database import Database
from tests.helpers.children import limit, start, status, succeeds
from tests.helpers.folders import files_in
from tests.helpers.text_models import normal, parse
from tests.helpers.tuning_records import database, record, task_of

X = normal(3, 100)
CHANGES = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")  # as audit events
PROCESSES = 8


@pytest.fixture
def sources(tmp_path):
    """Two models with weights of one size. Each has a text file that the other lacks."""
    for name, seed, text in [("Add", 0, "chat_template.jinja"), ("Mul", 1, "tokenizer.json")]:
        graph = f"(float[n, 100] x) => (float[n, 100] y) {{ y = {name}(x, w) }}"
        (tmp_path / name).mkdir()
        onnx.save(parse(graph, w=normal(100, seed=seed)), tmp_path / name / "model.onnx")
        (tmp_path / name / text).write_text(name)
    return tmp_path / "Add", tmp_path / "Mul"


def which_build(model):
    (y,) = model.run(None, {"x": X})
    answers = {"Add": X + normal(100), "Mul": X * normal(100, seed=1)}
    (name,) = (name for name, answer in answers.items() if np.array_equal(y, answer))
    return name


def others_files(folder):
    """Also checks the artifact's own."""
    manifest = Manifest.read(folder)
    for name in manifest.files:
        manifest.check_file(folder, name)
    return {path.name for path in folder.iterdir()} - {"manifest.json", *manifest.files}


def is_killed(function, folder, step):
    """Kills a child just before it opens or changes something in the folder for the nth time."""
    steps = itertools.count()

    def watch(event, arguments):
        if event in CHANGES and str(folder) in str(arguments[0]) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    ending = status(start(lambda: (sys.addaudithook(watch), function())))
    assert ending in (0, -signal.SIGKILL)
    return ending != 0


def test_a_compile_that_is_killed_at_any_step_leaves_one_whole_build(sources, tmp_path):
    folder, seen = tmp_path / "build", []
    gqa_compiler.compile(sources[1], folder)
    (folder / "notes.txt").write_text("the user's")
    for step in itertools.count():
        gqa_compiler.compile(sources[0], folder)
        assert all(not any(p.is_dir() for p in left.iterdir()) for left in folder.glob(".gqac-*"))
        killed = is_killed(partial(gqa_compiler.compile, sources[1], folder), folder, step)
        seen.append(which_build(gqa_compiler.load(folder)))
        assert {name for name in others_files(folder) if name[0] != "."} == {"notes.txt"}
        if not killed:
            break
    assert seen == sorted(seen) and seen.count("Add") > 5 and seen.count("Mul") > 5


def test_a_scratch_folder_in_use_is_left_alone(tmp_path):
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path) as second:
        assert first.is_dir() and second.is_dir()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("room", [0, 600, 10_000])
def test_a_compile_that_runs_out_of_room_changes_nothing(sources, tmp_path, monkeypatch, room):
    gqa_compiler.compile(sources[0], folder := tmp_path / "build")
    before = files_in(folder)
    monkeypatch.setenv("GQAC_CACHE_DIR", str(tmp_path / "cache"))

    def child():
        limit(resource.RLIMIT_FSIZE, room)
        with pytest.raises(GqaError, match="File too large"):
            gqa_compiler.compile(sources[1], folder)

    succeeds(child)
    assert files_in(folder) == before


RECORDS = [
    record(task_of("decode", MatMul(64, width, "float32")), kind="trial", trial=trial)
    for width, trials in [(32, 2), (48, 30)]
    for trial in range(trials)
]


def records_in(location):
    contents = Database(location).read()
    assert not contents.damaged
    return {found.line for found in contents.records}


def test_a_merge_that_runs_out_of_room_changes_nothing(tmp_path):
    source, team = database(tmp_path / "mine", *RECORDS), tmp_path / "team"
    before = files_in(database(team, RECORDS[0], RECORDS[-1]))

    def child():
        limit(resource.RLIMIT_FSIZE, 3000)  # enough for the first file
        with pytest.raises(GqaError, match="File too large"):
            merge([source], team)

    succeeds(child)
    assert files_in(team) == before


def test_a_database_that_could_not_be_started_is_started_again(tmp_path):
    def child():
        limit(resource.RLIMIT_FSIZE, 0)
        with pytest.raises(GqaError, match="File too large"):
            database(tmp_path / "team")

    succeeds(child)
    assert files_in(database(tmp_path / "team")) == files_in(database(tmp_path / "other"))


def test_a_merge_that_is_killed_at_any_step_loses_nothing(tmp_path):
    source, team = database(tmp_path / "mine", *RECORDS[1:-1]), tmp_path / "team"
    whole = files_in(database(tmp_path / "whole", *RECORDS))
    for step in itertools.count():
        before = records_in(database(team, RECORDS[0], RECORDS[-1]))
        killed = is_killed(partial(merge, [source], team), team, step)
        assert records_in(team) >= before
        merge([source], team)
        assert files_in(team) == whole
        shutil.rmtree(team)
        if not killed:
            break
    assert step > 5


def test_processes_share_a_cache_a_database_and_an_output(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("GQAC_CACHE_DIR", str(tmp_path / "cache"))
    team, folder = tmp_path / "team", tmp_path / "build"

    def own(number):
        return [replace(found, device=f"device {number}") for found in RECORDS]

    def work(number):
        for found in own(number)[::4]:
            database(team, found)
        for turn in range(3):
            gqa_compiler.compile(sources[(number + turn) % 2], folder, db=team)
            which_build(gqa_compiler.load(folder, threads=1))

    children = [start(partial(work, number)) for number in range(PROCESSES)]
    assert [status(child) for child in children] == [0] * PROCESSES
    assert records_in(team) == {r.line for number in range(PROCESSES) for r in own(number)[::4]}
    assert not others_files(folder)
    assert not [*tmp_path.glob(".gqac-*"), *tmp_path.rglob("*partial*")]
