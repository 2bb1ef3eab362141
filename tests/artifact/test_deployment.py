"""An artifact in service: copies over its folder, mixed builds, small stacks and old systems."""

import gc
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.peer.ort_peer import OrtPeer
from gqa_compiler.targets.cpu.backend import CpuBackend
from gqa_compiler.targets.webgpu.backend import WebGpuBackend
from tests.helpers import children
from tests.helpers.libraries import newest_glibc
from tests.helpers.paths import HELPERS
from tests.helpers.text_models import assert_same, llama_feeds, normal, parse

X = {"x": np.ones((1, 64), np.float32)}


@pytest.fixture(scope="module")
def builds(build, tmp_path_factory):
    """Two builds that differ in every file but the headers. They answer 64 and -128."""

    def one(value, last, target):
        source = tmp_path_factory.mktemp("source")
        graph = f"(float[n, 64] x) => (float[n, 64] y) {{ p = MatMul(x, w) y = {last}(p) }}"
        onnx.save(parse(graph, w=np.full((64, 64), value, np.float32)), source / "model.onnx")
        for name in ("chat_template.jinja", "tokenizer.json"):
            (source / name).write_text(f"{name} of {value}")
        return build(source, target=target)

    return {t: (one(1, "Relu", t), one(2, "Neg", t)) for t in ("cpu", "webgpu")}


@pytest.fixture(params=["cpu", "webgpu"])
def target(request):
    if request.param == "webgpu":
        request.getfixturevalue("adapter")
    return request.param


def answer(model):
    return model.run(None, X)[0][0, 0]


def copy_over(source, folder, names=None):
    """As `cp` does, it cuts each file short and then writes it."""
    for name in names or [path.name for path in source.iterdir()]:
        shutil.copyfile(source / name, folder / name)


def test_a_copy_that_stops_or_skips_a_file_gives_one_build_or_a_refusal(builds, target, tmp_path):
    old, new = builds[target]
    names = sorted(path.name for path in new.iterdir())
    copies = [names[:count] for count in range(1, len(names) + 1)]
    copies += [names[:i] + names[i + 1 :] for i in range(len(names))]
    outcomes = set()
    for number, copied in enumerate(copies):
        copy_over(new, folder := shutil.copytree(old, tmp_path / str(number)), copied)
        try:
            model = gqa_compiler.load(folder, threads=1)
        except GqaError as error:
            outcomes.add(re.search("from another build|is missing", str(error))[0])
        else:
            outcomes.add((answer(model), *(text[-1:] for text in model.companions.values())))
    assert outcomes == {"from another build", "is missing", (64, b"1", b"1"), (-128, b"2", b"2")}


def test_edited_and_added_files_are_taken_but_not_those_that_a_build_left(builds, tmp_path):
    folder = shutil.copytree(builds["cpu"][0], tmp_path / "live")
    (folder / "chat_template.jinja").write_text("edited")
    (folder / "tokenizer_config.json").write_text("added")
    assert gqa_compiler.load(folder).companions == {
        "chat_template.jinja": b"edited",
        "tokenizer.json": b"tokenizer.json of 1",
        "tokenizer_config.json": b"added",
    }
    bare = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    gqa_compiler.compile(bare, tmp_path / "bare")
    copy_over(tmp_path / "bare", folder)
    with pytest.raises(GqaError, match=r"tokenizer\.json is from another build"):
        gqa_compiler.load(folder)


def test_a_loaded_model_outlives_its_files(llama, tmp_path):
    folder = shutil.copytree(llama[1], tmp_path / "live")

    def serve():
        model = gqa_compiler.load(folder)
        feeds = llama_feeds(model, [[1, 2, 3]])
        expected = model.run(None, feeds)
        for path in folder.iterdir():
            path.write_bytes(b"")
        assert_same(model.run(None, feeds), expected, 0)
        assert model.attention(0).get_inputs()[0].name == "query"

    children.succeeds(serve) if Manifest.read(folder).target == "cpu" else serve()


def test_a_folder_is_loaded_again_after_a_copy(builds, target, tmp_path):
    old, new = builds[target]
    folder = shutil.copytree(old, tmp_path / "live")
    first = gqa_compiler.load(folder)
    copy_over(new, folder)
    assert (answer(gqa_compiler.load(folder)), answer(first)) == (-128, 64)
    gqa_compiler.compile(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), folder)


def held():
    maps = Path("/proc/self/maps").read_text()
    counts = (len(list(Path("/proc/self", name).iterdir())) for name in ("fd", "task"))
    return [*counts, maps.count("libgqa_model.so")], int(
        Path("/proc/self/statm").read_text().split()[0]
    )


def test_a_dropped_model_frees_all_that_it_held(builds):
    def load_many():
        answer(gqa_compiler.load(builds["cpu"][0], threads=2))
        gc.collect()
        before, pages = held()
        for _ in range(50):
            assert answer(gqa_compiler.load(builds["cpu"][0], threads=2)) == 64
        assert held()[0] == before and held()[1] < pages + 1000
        children.succeeds(lambda: None)  # no fork handler is left behind

    children.succeeds(load_many)


def test_shared_weights_are_mapped_from_their_files(builds, tmp_path):
    folder = shutil.copytree(builds["cpu"][0], tmp_path / "live")
    private = gqa_compiler.load(folder)
    assert str(folder) not in Path("/proc/self/maps").read_text()
    shared = gqa_compiler.load(folder, share_weights=True)
    assert f"{folder}/weights-" in Path("/proc/self/maps").read_text()
    assert answer(private) == answer(shared) == 64


def test_a_constant_may_span_shards(build, target, monkeypatch):
    for backend in (CpuBackend, WebGpuBackend):
        monkeypatch.setattr(backend, "most_shard_bytes", 1 << 16)
    w, b = normal(64, 700), normal(700)
    graph = "(float[n, 64] x) => (float[n, 700] y) { p = MatMul(x, w) y = Add(p, b) }"
    folder = build(parse(graph, w=w, b=b), target=target)
    assert len(Manifest.read(folder).weights) == 3
    for share in {False, target == "cpu"}:
        assert_same(gqa_compiler.load(folder, share_weights=share).run(None, X), [X["x"] @ w + b])


@pytest.fixture
def c_host(builds, tmp_path):
    """Runs c_host.c, linked with the library in live/."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    live = shutil.copytree(builds["cpu"][0], tmp_path / "live")
    options = ["-I", live, "-L", live, "-lgqa_model", "-pthread", f"-Wl,-z,now,-rpath,{live}"]
    source = HELPERS / "c_host.c"
    subprocess.run(["cc", source, *options, "-o", tmp_path / "host"], check=True)

    def run(*arguments):
        done = subprocess.run(["./host", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1)
        return done.stdout

    return run


def test_a_c_program_survives_a_copy_over_its_library(c_host, builds, tmp_path):
    shutil.copytree(builds["cpu"][1], tmp_path / "new")
    assert c_host("live", "truncate -s 0 live/* && cp new/* live/").split() == ["64", "64"]
    assert c_host("live").split() == ["-128"]


def test_a_c_program_refuses_other_weights(c_host, builds, tmp_path):
    old, new = builds["cpu"]
    assert "holds another model" in c_host(new)
    copy_over(new, mixed := shutil.copytree(old, tmp_path / "mixed"))
    assert "holds another model" in c_host(mixed)
    (mixed / "manifest.json").unlink()
    assert c_host(mixed).split() == ["64"]
    (own,), (other,) = (Manifest.read(folder).weights for folder in (old, new))
    (mixed / other).replace(mixed / own)
    assert "from another build" in c_host(mixed)
    (mixed / own).unlink()
    assert "another model's" in c_host(mixed)


def on_a_small_stack(function):
    def run():
        results = []
        threading.stack_size(32 << 10)  # Python's least
        (thread := threading.Thread(target=lambda: results.append(function()))).start()
        thread.join()
        assert results == [None]

    children.succeeds(run)


@pytest.mark.targets("cpu")
def test_a_small_stack_runs_a_prompt(llama):
    model = gqa_compiler.load(llama[1], threads=1)
    feeds = llama_feeds(model, np.ones((1, 200)))
    expected = model.run(None, feeds)
    on_a_small_stack(lambda: assert_same(model.run(None, feeds), expected, 0))


@pytest.fixture(scope="module")
def for_ort(build):
    return build(tiny_llama(), attention_only=True, target="cpu")


SERVE_IN_ORT = """
import ctypes, sys, threading, numpy as np, onnxruntime as ort
folder, libc, attributes = sys.argv[1], ctypes.CDLL(None), ctypes.create_string_buffer(256)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(max(48 << 10, libc.sysconf(75))))
assert not libc.pthread_setattr_default_np(attributes)  # for ONNX Runtime's threads and ours
options = ort.SessionOptions()
options.intra_op_num_threads = 2
options.register_custom_ops_library(f"{folder}/libgqa_ort.so")
session = ort.InferenceSession(f"{folder}/model.onnx", options)
open(f"{folder}/libgqa_ort.so", "wb").close()
feeds = dict(np.load(f"{folder}/feeds.npz"))
threading.Thread(target=lambda: np.save(f"{folder}/y", session.run(["logits"], feeds))).start()
"""


def test_onnx_runtime_survives_small_stacks_and_a_copy_over_the_library(for_ort, ort, tmp_path):
    shutil.copyfile(for_ort / "libgqa_ort.so", tmp_path / "libgqa_ort.so")
    onnx.save(model := tiny_llama(), tmp_path / "model.onnx")
    feeds = {past.name: np.zeros((1, 2, 0, 32), np.float32) for past in model.graph.input[2:]}
    feeds |= {"input_ids": np.arange(200)[None], "attention_mask": np.ones((1, 200), np.int64)}
    np.savez(tmp_path / "feeds", **feeds)
    subprocess.run([sys.executable, "-c", SERVE_IN_ORT, tmp_path], check=True)
    assert_same(np.load(tmp_path / "y.npy"), [OrtPeer(model).run(feeds)["logits"]], 1e-3)


def test_another_builds_library_for_onnx_runtime_is_refused(for_ort, tmp_path):
    folder = shutil.copytree(for_ort, tmp_path / "live")
    shutil.copyfile(folder / "libgqa_model.so", folder / "libgqa_ort.so")
    with pytest.raises(GqaError, match=r"libgqa_ort\.so is damaged or from another build"):
        gqa_compiler.load(folder)


def test_libraries_need_no_glibc_after_2_28(build, for_ort):
    steps = "a = Exp(x) b = Log(a) c = Pow(b, x) y = Mod<fmod = 1>(c, x)"
    folders = [
        build(parse(f"({kind}[n] x) => ({kind}[n] y) {{ {steps} }}"), target="cpu")
        for kind in ("float", "double")
    ]
    for library in (path for folder in (*folders, for_ort) for path in folder.glob("*.so")):
        assert newest_glibc(library) <= (2, 28), library
