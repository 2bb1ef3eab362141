"""Broken, absurd and randomly damaged models end in a GqaError, soon."""

import os
import random

import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.compiler.analysis import analyze
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.ir.sizes import facts
from tests.helpers.attention_graphs import multi_head
from tests.helpers.children import cap, succeeds
from tests.helpers.dequantized_models import FORMS
from tests.helpers.mutations import damaged_bytes, damaged_model, lfs_pointer
from tests.helpers.text_models import normal, parse

ADD = "(float[n, 100] x) => (float[n, 100] y) { y = Add(x, w) }"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(parse(ADD, w=normal(100)), folder / "model.onnx", **options)
    return folder


def refusal(model, tmp_path):
    with pytest.raises(GqaError) as caught:
        gqa_compiler.compile(model, tmp_path / "build")
    assert not [*tmp_path.glob("build"), *tmp_path.glob(".gqac-*")]
    return str(caught.value)


def edited(change):
    def edit(path):
        model = onnx.load(path, load_external_data=False)
        change(model)
        path.write_bytes(model.SerializeToString())

    return edit


def located(location):
    return edited(lambda m: setattr(m.graph.initializer[0].external_data[0], "value", location))


def moved_outside(path):
    path.symlink_to(path.rename(path.parents[1] / "data"))


def made_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


FILE_FAULTS = {
    "empty": ("model.onnx", lambda path: path.write_bytes(b""), "empty"),
    "cut short": ("model.onnx", lambda path: os.truncate(path, 40), "cut short"),
    "a web page": ("model.onnx", lambda path: path.write_text("<html>404"), "not an ONNX file"),
    "a pointer": ("model.onnx", lfs_pointer, "Git LFS pointer"),
    "missing": ("model.onnx", os.unlink, "holds no .onnx file"),
    "too large": ("model.onnx", lambda path: os.truncate(path, 3 << 30), "limit of 2 GiB"),
    "newer": (
        "model.onnx",
        edited(lambda m: setattr(m.opset_import[0], "version", 99)),
        "opset 99",
    ),
    "weights missing": ("data", os.unlink, "No such file"),
    "weights empty": ("data", lambda path: path.write_bytes(b""), "cut short"),
    "weights cut short": ("data", lambda path: os.truncate(path, 399), "cut short"),
    "weights a pointer": ("data", lfs_pointer, "Git LFS pointer"),
    "weights a pipe": ("data", made_a_pipe, "not a file"),
    "weights above": ("model.onnx", located("../data"), "outside the model's folder"),
    "weights at the root": ("model.onnx", located("/data"), "outside the model's folder"),
    "weights linked out": ("data", moved_outside, "outside the model's folder"),
    "weights linked to themselves": (
        "data",
        lambda path: (path.unlink(), path.symlink_to(path)),
        "symbolic links",
    ),
}


@pytest.mark.parametrize("name, damage, cause", FILE_FAULTS.values(), ids=FILE_FAULTS)
def test_a_bad_file_is_named(folder, tmp_path, name, damage, cause):
    damage(folder / name)
    assert cause in refusal(folder, tmp_path)


def test_a_hubs_variants_are_listed(tmp_path):
    names = ["model.onnx", "model_q4.onnx", "model_q4f16.onnx"]
    (tmp_path / "onnx").mkdir()
    for name in names:
        onnx.save(parse(ADD, w=normal(100)), tmp_path / "onnx" / name)
    listed = refusal(tmp_path, tmp_path).split()
    assert listed[-6::2] == ["fp32", "q4", "q4f16"]
    assert listed[-5::2] == [str(tmp_path / "onnx" / name) for name in names]


def test_a_folder_for_each_device_is_listed(tmp_path):
    paths = [tmp_path / device / "int4" / "model.onnx" for device in ("cpu_and_mobile", "gpu")]
    for path in paths:
        path.parent.mkdir(parents=True)
        onnx.save(parse(ADD, w=normal(100)), path)
    assert refusal(tmp_path, tmp_path).split()[-3::2] == list(map(str, paths))


def claiming(*dims):
    model = parse(ADD, w=normal(100))
    model.graph.initializer[0].dims[:] = dims
    return model


def unary(nodes, inputs="float[n] x", **constants):
    return parse(f"({inputs}) => (float[] y) {{ {nodes} }}", **constants)


def with_heads(count):
    model = attention_model(AttentionSpec(4, 2, 16))
    next(a for a in model.graph.node[0].attribute if a.name == "num_heads").i = count
    return model


ABSURD = {
    "cycle": (unary("a = Relu(y) y = Add(x, a)"), "cycle"),
    "node that reads itself": (unary("y = Add(x, y)"), "cycle"),
    "long axis": (unary("y = Relu(x)", f"float[{2**40}] x"), "limit of 2147483647"),
    "many elements": (unary("y = Relu(x)", f"float[{2**30}, {2**30}] x"), "above the limit"),
    "many axes": (unary("y = Relu(x)", f"float[{'1, ' * 8}1] x"), "limit of 8"),
    "many axes inside": (unary("y = Reshape(x, to)", to=[1] * 20), "limit of 16"),
    "many heads": (with_heads(2**40), "heads"),
    "weights that are not there": (claiming(2**40), "do not fit its shape"),
    "negative axis": (claiming(-100), "impossible shape"),
    "huge fill": (unary("y = ConstantOfShape(to)", to=[2**30] * 2), "above the limit"),
    "huge padding": (unary("y = Pad(w, by)", w=normal(2), by=[2**60, 0]), "above the limit"),
}


@pytest.mark.parametrize("model, cause", ABSURD.values(), ids=ABSURD)
def test_an_absurd_model_is_refused_within_a_memory_and_time_cap(model, cause, tmp_path):
    def child():
        cap(more_bytes=1 << 30, cpu_seconds=30)
        assert cause in refusal(model, tmp_path)

    succeeds(child)


def test_an_absurd_result_is_refused_when_it_is_asked_for(tmp_path):
    """A constant that broadcasting would blow up is not computed while compiling."""
    sides = {"rows": normal(1 << 18, 1), "columns": normal(1 << 18)}
    graphs = [
        unary("y = Add(rows, columns)", "int64[1] to", **sides),
        unary(
            "all = ConstantOfShape(to) rows = Unsqueeze(all, one) y = Add(all, rows)",
            "int64[1] to",
            one=[1],
        ),
    ]

    def child():
        cap(more_bytes=2 << 30, cpu_seconds=30)
        for graph in graphs:
            gqa_compiler.compile(graph, tmp_path)
            model = gqa_compiler.load(tmp_path, threads=1)
            with pytest.raises(GqaError, match="Out of memory"):
                model.run(None, {"to": [2**31 - 1]})
        assert model.run(None, {"to": [2]})[0].shape == (2, 2)

    succeeds(child)


def test_proofs_that_take_too_long_prove_nothing(monkeypatch):
    for effort, proved in [(facts.BASE_EFFORT, True), (0, False)]:
        monkeypatch.setattr(facts, "BASE_EFFORT", effort)
        known = facts.Facts()
        a, b = known.unknown("a"), known.unknown("b")
        assert known.proves(known.maximum(a, b) - a) == proved


def small_llama():
    return tiny_llama(layers=1, head_size=8, hidden=8, mlp=8, vocab=8, context=4, tied=True)


@pytest.mark.parametrize("make", [small_llama, multi_head, lambda: FORMS["int4"][0]])
def test_a_damaged_graph_is_accepted_or_refused_by_name(make):
    model, outcomes = make(), set()
    for seed in range(120):
        try:
            outcomes.add(
                "listed"
                if analyze(damaged_model(model, random.Random(seed))).problems
                else "accepted"
            )
        except GqaError:
            outcomes.add("refused")
    assert outcomes == {"accepted", "listed", "refused"}


def test_damaged_bytes_are_accepted_or_refused_by_name(tmp_path):
    content, refused = small_llama().SerializeToString(), 0
    for seed in range(150):
        (tmp_path / "model.onnx").write_bytes(damaged_bytes(content, random.Random(seed)))
        try:
            refused += bool(analyze(tmp_path).problems)
        except GqaError:
            refused += 1
    assert 0 < refused < 150
