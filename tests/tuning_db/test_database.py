"""Records in folders, on S3 and behind HTTP."""

import codecs
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.support.errors import GqaError, GqaWarning
from gqa_compiler.tuning.upkeep import list_records, merge, prune
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.stores import open_store
from tests.helpers.folders import files_in
from tests.helpers.mutations import lfs_pointer
from tests.helpers.tuning_records import database, record, task_of, unused_ports

A, B, C = (record(gain=gain, key_tile=tile) for gain, tile in [(1.5, 32), (3, 128), (2, 64)])
OTHER = record(task_of("decode", MatMul(64, 32, "float32")))
RIGHTS = {"dummy": ["Admin"], "guest": [f"{it}:team/mine/*" for it in ("Read", "Write", "List")]}
USERS = {
    "identities": [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": name}], "actions": actions}
        for name, actions in RIGHTS.items()
    ]
}


def lines(location):
    return {found.line for found in Database(location).read().records}


def only_file(folder):
    (path,) = folder.glob("*.jsonl")
    return path


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A bucket on a SeaweedFS server."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder = tmp_path_factory.mktemp("seaweed")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, unused_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=8", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += [f"-s3.localSocket={folder}/s3", f"-filer.localSocket={folder}/filer"]
    (folder / "users.json").write_text(json.dumps(USERS))
    command += [f"-s3.config={folder}/users.json"]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.delenv("AWS_PROFILE", raising=False)
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            patch.setenv(name, f"http://127.0.0.1:{ports['s3.port']}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        command += [f"-{name}={port}" for name, port in ports.items()]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                        break
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("team")
            yield "s3://team"
        finally:
            server.kill()
            server.wait()


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """The prefix of new databases."""
    if request.param == "folder":
        return f"{tmp_path}/a team's #1 [db]"
    return f"{request.getfixturevalue('s3')}/{tmp_path.name}"


@pytest.fixture
def http(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_merging_gives_the_same_bytes_in_any_order(place, tmp_path):
    parts = [(A, B), (B, OTHER), (C,)]
    sources = [database(tmp_path / str(i), *records) for i, records in enumerate(parts)]
    assert merge(sources, f"{place}/at-once").added == 4
    expected = open_store(f"{place}/at-once").read()
    for number, order in enumerate([sources, sources[::-1]]):
        for source in [*order, order[0]]:
            merge([source], f"{place}/{number}")
        assert open_store(f"{place}/{number}").read() == expected
    assert lines(f"{place}/0") == {A.line, B.line, C.line, OTHER.line}


def test_a_mistyped_bucket_is_not_created(s3, tmp_path):
    for location in ("s3://taem", "s3://taem/tuning"):
        with pytest.raises(GqaError, match="no bucket 'taem'"):
            merge([database(tmp_path, A)], location)
    assert sys.modules["s3fs"].S3FileSystem(skip_instance_cache=True).ls("") == ["team"]


def test_rights_on_a_prefix_are_enough(s3, tmp_path, monkeypatch):
    guest = {"key": "guest", "secret": "guest"}
    monkeypatch.setitem(fsspec.config.conf, "s3", guest)
    for records in ([A], [B]):
        merge([database(tmp_path, *records)], f"{s3}/mine")
    assert lines(f"{s3}/mine") == {A.line, B.line}
    with pytest.raises(GqaError, match=r"Cannot write .*Denied"):
        Database(f"{s3}/theirs").create()


def test_concurrent_writers_and_a_prune_lose_nothing(place):
    records = [replace(A, kind="trial", trial=number) for number in range(2, 14)]
    database(place, A, B)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(database, place, new) for new in records]
        prune(place)
    assert all(job.result() for job in jobs)
    assert lines(place) >= {kept.line for kept in [*records, B]}


def test_prune_keeps_winners_unfinished_searches_and_stale_records(place):
    judged, later = (record(kind="trial", trial=trial) for trial in (1, 2))
    stale, newer = record(version=0), [record(version=99, gain=gain) for gain in (2, 3)]
    database(place, A, B, judged, later, stale, *newer)
    assert prune(place, dry_run=True).removed == 2
    assert len(lines(place)) == 7
    prune(place)
    assert lines(place) == {kept.line for kept in [B, later, stale, *newer]}
    prune(place, stale=True)
    assert lines(place) == {kept.line for kept in [B, later, *newer]}


def test_a_missing_database_is_an_error(place):
    with pytest.raises(GqaError, match="does not exist"):
        list_records(f"{place}/typo")


def test_http_is_read_only(http, tmp_path):
    file = only_file(database(tmp_path / "db", A, B)).name
    for path in ("db", "db/", f"db/{file}"):
        assert lines(f"http://{http}/{path}") == {A.line, B.line}
    with pytest.raises(GqaError, match="can only be read"):
        merge([tmp_path / "db"], f"http://{http}/db")


@pytest.mark.parametrize("path", ["typo", "typo.jsonl?token=secret"])
def test_messages_hold_no_password(http, path):
    with pytest.raises(GqaError, match="typo") as raised:
        lines(f"http://me:secret@{http}/{path}")
    assert "secret" not in str(raised.value)


def test_git_merges_two_branches_without_a_conflict(tmp_path):
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True)

    def commit(new):
        database(tmp_path / "db", new)
        git("add", ".")
        git("commit", "-m", "Tune")

    git("init", "-b", "one")
    commit(A)
    git("branch", "two")
    commit(B)
    git("switch", "two")
    commit(replace(B, trial=2))
    git("merge", "one", "--no-edit")
    assert len(lines(tmp_path / "db")) == 3


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, line_end):
    clean, saved = (database(tmp_path / name, A, B) for name in ("clean", "saved"))
    path = only_file(saved)
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", line_end).rstrip())
    assert list_records(saved) == list_records(clean)
    assert files_in(database(saved, C)) == files_in(database(clean, C))


def test_utf16_is_refused_and_left_alone(tmp_path):
    path = only_file(database(tmp_path, A))
    path.write_bytes(content := path.read_text().encode("utf-16"))
    with pytest.raises(GqaError, match="UTF-16"):
        database(tmp_path, B)
    assert path.read_bytes() == content


def edited(*path, to):
    content = target = json.loads(A.line)
    for name in path[:-1]:
        target = target[name]
    target[path[-1]] = to
    return json.dumps(content).encode()


DAMAGE = {
    "cut short": A.line[:40],
    "conflict marker": b"<<<<<<< HEAD",
    "not text": b"\xff\x00\xfe",
    "nested": b"[" * 100_000,
    "newer format": edited("format", to=2),
    "negative time": edited("seconds", to=-1),
    "NaN": edited("seconds", to=float("nan")),
    "no time": edited("seconds", to=None),
    "knob of the wrong type": edited("knobs", "prefetch_level", to=True),
    "path": edited("key", "arch", to="../x"),
    "impossible spec": edited("key", "spec", "kv_heads", to=3),
    "unknown feature": edited("key", "spec", "novelty", to=1),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_line_is_reported_and_kept(tmp_path, damage):
    path = only_file(database(tmp_path / "db", A))
    path.write_bytes(path.read_bytes() + damage)
    with pytest.warns(GqaWarning, match=f"{path.name}:2: "):
        assert lines(path.parent) == {A.line}
    with pytest.warns(GqaWarning):
        merge([database(tmp_path / "more", B)], path.parent)
        prune(path.parent, stale=True)
    assert set(path.read_bytes().splitlines()) == {damage, B.line}


def test_the_listing_says_what_can_be_used(tmp_path):
    foreign = replace(A, key=replace(A.key, target="abacus"))
    invalid = record(task_of("decode-8k"), key_tile=7)
    database(tmp_path, A, B, record(version=0), foreign, invalid)
    winners = {search.status: search.winner for search in list_records(tmp_path).searches}
    assert winners == {
        "current": B,
        "stale": record(version=0),
        "unknown": foreign,
        "invalid": invalid,
    }


def test_a_single_file_is_a_database(tmp_path):
    merge([database(tmp_path / "db", A, OTHER)], tmp_path / "all.jsonl")
    assert set((tmp_path / "all.jsonl").read_bytes().splitlines()) == {A.line, OTHER.line}


def test_a_suffix_in_capitals_changes_nothing(tmp_path):
    path = only_file(database(tmp_path / "db", A, B))
    path = path.rename(path.with_suffix(".JSONL"))
    assert lines(path) == lines(path.parent) == {A.line, B.line}
    prune(path.parent)
    assert lines(database(path, C)) == {B.line, C.line}


def test_a_git_lfs_pointer_is_named(tmp_path):
    lfs_pointer(only_file(database(tmp_path, A)))
    with pytest.raises(GqaError, match="Git LFS pointer"):
        list_records(tmp_path)


def test_a_file_of_other_json_lines_is_left_alone(tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(content := b'{"text": "b"}\n{"text": "a"}\n{"text": "b"}\n')
    with pytest.raises(GqaError, match="no record"):
        merge([database(tmp_path / "db", A)], path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("winners", [[], [A]])
def test_an_invalid_winner_makes_prune_drop_no_trial(tmp_path, winners):
    unjudged = record(kind="trial", trial=2)
    prune(database(tmp_path, *winners, unjudged, record(trial=99, key_tile=7)))
    assert lines(tmp_path) >= {kept.line for kept in [*winners, unjudged]}


def test_prune_works_on_a_folder_copied_from_an_object_store(tmp_path):
    path = only_file(database(tmp_path, A, B))
    path.rename(path.with_suffix(f".{'0' * 32}.jsonl"))
    assert prune(tmp_path).removed == 1
    assert lines(tmp_path) == {B.line}


def test_a_file_url_may_be_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database("file://db", A)
    assert lines(tmp_path / "db") == lines(f"file://localhost{tmp_path}/db") == {A.line}
