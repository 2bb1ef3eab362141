"""The artifact folder: writing it, moving it, and finding it damaged."""

import errno
import json
import shutil
import sys

import numpy as np
import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError
from gqa_compiler.artifact.manifest import Manifest
from tests.helpers.folders import files_in
from tests.helpers.mutations import lfs_pointer
from tests.helpers.text_models import assert_same, normal, parse

X = normal(3, 100)


def small(operator="Add", seed=0):
    graph = f"(float[n, 100] x) => (float[n, 100] y) {{ y = {operator}(x, w) }}"
    return parse(graph, w=normal(100, seed=seed))


def answer(model):
    return model.run(None, {"x": X})


@pytest.fixture(scope="module")
def original(build):
    return build(small())


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "build")


def test_an_artifact_moves_to_odd_paths_without_its_source(tmp_path):
    source = tmp_path / "mödel's $(dir); %s"
    source.mkdir()
    onnx.save(small(), source / "a b.onnx", save_as_external_data=True, size_threshold=0)
    gqa_compiler.compile(source, tmp_path / '-o "出力",\n' / "deep")
    shutil.rmtree(source)
    moved = (tmp_path / '-o "出力",\n' / "deep").rename(tmp_path / "$HOME $ORIGIN ${LIB} %n \udcff")
    assert_same(answer(gqa_compiler.load(moved)), [X + normal(100)])


def test_odd_names_in_a_model_stay_text(tmp_path):
    name = '"); exit(1); /* %s%n {} {0} \\ ??/ 名\n'
    model = small()
    graph, node = model.graph, model.graph.node[0]
    graph.input[0].name = node.input[0] = node.name = name
    graph.output[0].name = node.output[0] = name + "out"
    for value in (graph.input[0], graph.output[0]):
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = name
    gqa_compiler.compile(model, tmp_path / "build", dump_ir=tmp_path / "ir")
    compiled, square = gqa_compiler.load(tmp_path / "build"), normal(100, 100)
    assert compiled.get_inputs()[0].shape == [name, name]
    assert_same(compiled.run([name + "out"], {name: square}), [square + normal(100)])
    with pytest.raises(GqaError) as caught:
        compiled.run(None, {name: X})
    assert name in str(caught.value)


@pytest.mark.parametrize("name", ["plain", "$ORIGIN"])
def test_recompiling_leaves_a_loaded_model_alone(folder, name):
    folder = folder.rename(folder.with_name(name))
    old = gqa_compiler.load(folder)
    gqa_compiler.compile(small("Mul", seed=1), folder)
    assert_same(answer(gqa_compiler.load(folder)), [X * normal(100, seed=1)])
    assert_same(answer(old), [X + normal(100)])


def test_recompiling_keeps_others_files_and_drops_only_its_own(tmp_path):
    folder, onnx_file = tmp_path / "build", tmp_path / "model.onnx"
    onnx.save(small(), onnx_file)
    for name in ("tokenizer.json", "chat_template.jinja"):
        (tmp_path / name).write_text("from the model")
    gqa_compiler.compile(onnx_file, folder)
    (folder / "notes").mkdir()
    theirs = [folder / "notes" / "a.txt", folder / "mine.so", folder / "chat_template.jinja"]
    for path in theirs:
        path.write_text("the user's work")
    with pytest.raises(GqaError, match=r"would be overwritten: chat_template\.jinja"):
        gqa_compiler.compile(onnx_file, folder)
    gqa_compiler.compile(small(), folder)
    assert [path.read_text() for path in theirs] == ["the user's work"] * 3
    assert not (folder / "tokenizer.json").exists()


@pytest.mark.parametrize("name", ["manifest.json", "libgqa_model.so"])
def test_a_strangers_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"files": ["libgqa_model.so"]}')
    before = files_in(tmp_path)
    with pytest.raises(GqaError, match=f"would be overwritten: {name}"):
        gqa_compiler.compile(small(), tmp_path)
    with pytest.raises(GqaError, match="is a file, not a folder"):
        gqa_compiler.compile(small(), tmp_path / name)
    assert files_in(tmp_path) == before


def test_a_full_disk_leaves_the_old_artifact_whole(folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = files_in(folder.parent)
    monkeypatch.setattr(Manifest, "write", fail)
    for output in (folder, folder.parent / "new"):
        with pytest.raises(GqaError, match="No space left"):
            gqa_compiler.compile(small("Mul"), output)
    assert files_in(folder.parent) == before


def test_a_machine_without_a_c_compiler_can_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    gqa_compiler.compile(small(), tmp_path / "build")
    assert gqa_compiler.load(tmp_path / "build").get_inputs()


def test_with_no_linker_at_all_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(GqaError, match="pip install ziglang"):
        gqa_compiler.compile(small(), tmp_path / "build")


def test_a_missing_c_compiler_in_cc_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler -O2")
    with pytest.raises(GqaError, match="no-such-compiler, which was not found"):
        gqa_compiler.compile(small(), tmp_path / "build")
    assert not files_in(tmp_path)


def flip_a_byte(path):
    data = np.fromfile(path, np.uint8)
    data[len(data) // 2] ^= 1
    data.tofile(path)


def edited(change):
    def edit(path):
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))

    return edit


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


def remove(path):
    path.unlink()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("manifest.json", remove, "not a compiled artifact"),
        ("manifest.json", cut_short, "damaged"),
        ("manifest.json", lambda path: path.write_text("[]"), "damaged"),
        ("manifest.json", edited(lambda m: m.update(format_version=3)), "format version 3"),
        ("manifest.json", edited(lambda m: m.update(requires=["magic"])), "requires 'magic'"),
        ("manifest.json", edited(lambda m: m.update(library="../other.so")), "damaged"),
        ("manifest.json", edited(lambda m: m["signature"].update(outputs=[])), "damaged"),
        (
            "manifest.json",
            edited(lambda m: m["signature"]["outputs"].append(m["signature"]["inputs"][0])),
            "damaged",
        ),
        ("manifest.json", lfs_pointer, "Git LFS pointer"),
        ("libgqa_model.so", lfs_pointer, "Git LFS pointer"),
        ("weights-*", lfs_pointer, "Git LFS pointer"),
        ("libgqa_model.so", remove, "libgqa_model.so"),
        ("libgqa_model.so", cut_short, "damaged"),
        ("libgqa_model.so", flip_a_byte, "checksum"),
        ("weights-*", remove, r"weights-\w+\.bin is missing"),
        ("weights-*", flip_a_byte, "checksum"),
        ("weights-*", cut_short, "damaged"),
    ],
)
def test_damage_is_named(folder, name, damage, message):
    damage(*folder.glob(name))
    with pytest.raises(GqaError, match=message):
        answer(gqa_compiler.load(folder))


def test_fields_of_a_later_release_are_passed_over(folder):
    def extend(manifest):
        manifest["later"] = manifest["signature"]["later"] = {"any": "thing"}
        elsewhere = manifest["libraries"][0] | {"file": "dlpack.h", "os": "windows"}
        manifest["libraries"].insert(0, elsewhere)

    edited(extend)(folder / "manifest.json")
    assert_same(answer(gqa_compiler.load(folder)), [X + normal(100)])


def test_recompiling_repairs_an_artifact(folder):
    cut_short(*folder.glob("weights-*"))
    remove(folder / "libgqa_model.so")
    gqa_compiler.compile(small(), folder)
    assert_same(answer(gqa_compiler.load(folder)), [X + normal(100)])
