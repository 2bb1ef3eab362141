"""Where a model's files may be, and where they may not."""

import pytest

from gqa_compiler import GqaError
from gqa_compiler.model_files.lookup import ModelFiles

NAMES = ("onnx/model.onnx", "onnx/model.data", "tokenizer.json")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def snapshot(cache, shared=NAMES):
    """As huggingface_hub stores it: the files in `shared` are in the cache's own store."""
    repository = cache / "models--org--name"
    write(cache / "blobs/.huggingface-shared-blobs", "1")
    for i, name in enumerate(NAMES):
        blob = repository / "blobs" / f"etag{i}"
        if name in shared:
            write(cache / f"blobs/0{i}/hash", name)
            link(blob, f"../../blobs/0{i}/hash")
        else:
            write(blob, name)
        up = "../" * (2 + name.count("/"))
        link(repository / "snapshots/main" / name, f"{up}blobs/etag{i}")
    return repository / "snapshots/main"


def contents(folder):
    files = ModelFiles.find(folder)
    found = files.graph, files.weights("model.data"), files.companion("tokenizer.json")
    return tuple(path.read_text() for path in found)


@pytest.mark.parametrize("shared", [(), NAMES, NAMES[:1], NAMES[1:]])
def test_a_hubs_cache_is_followed(tmp_path, shared):
    folder = snapshot(tmp_path / "hub", shared)
    assert contents(folder) == NAMES
    link(tmp_path / "whole", folder)
    assert contents(tmp_path / "whole") == NAMES
    for name in NAMES:
        link(tmp_path / "each" / name, folder / name)
    assert contents(tmp_path / "each") == NAMES


@pytest.mark.parametrize("location", ["../../../../blobs/01/hash", "../tokenizer.json", "\0"])
def test_a_name_cannot_leave_the_folder_even_for_a_blob(tmp_path, location):
    files = ModelFiles.find(snapshot(tmp_path))
    for name in (location, str(tmp_path / "blobs/01/hash")):
        with pytest.raises(GqaError, match="outside the model's folder"):
            files.weights(name)


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_link_cannot_leave_the_cache(tmp_path, name):
    folder = snapshot(tmp_path)
    link(folder / name, write(tmp_path / "token", "private"))
    with pytest.raises(GqaError, match="outside the model's folder"):
        contents(folder)


def test_a_companion_that_was_not_downloaded_is_named(tmp_path):
    folder = snapshot(tmp_path)
    (tmp_path / "blobs/02/hash").unlink()
    with pytest.raises(GqaError, match=r"tokenizer\.json .* missing"):
        contents(folder)


def test_the_nearest_companion_is_copied(tmp_path):
    for name in ("onnx/model.onnx", "onnx/tokenizer.json", "tokenizer.json", "genai_config.json"):
        write(tmp_path / "model" / name, name)
    (out := tmp_path / "out").mkdir()
    ModelFiles.find(tmp_path / "model").copy_companions(out)
    assert {p.read_text() for p in out.iterdir()} == {"onnx/tokenizer.json", "genai_config.json"}
