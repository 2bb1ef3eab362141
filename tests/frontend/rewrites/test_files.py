"""What `fuse` writes, and what it must never overwrite."""

import onnx
import onnx_ir as ir
import pytest

from gqa_compiler import GqaError
from gqa_compiler.frontend.rewrites import fuse as fuse_module
from gqa_compiler.frontend.rewrites.fuse import fuse
from tests.helpers.attention_graphs import (
    HEADS_OF_PROJECTIONS,
    PROJECT,
    assert_close,
    decoder,
    feeds_for,
    merged,
    session,
)
from tests.helpers.folders import files_in

pytestmark = pytest.mark.usefixtures("ort")

ATTEND = 'y4, all_k, all_v = Attention<is_causal=1>(q, k, v, "", past_k, past_v)'
MODEL = decoder(PROJECT + HEADS_OF_PROJECTIONS + ATTEND + merged("y", "y4"))


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A model whose weights are in `out.onnx.data`, and that counts as large."""
    monkeypatch.setattr(fuse_module, "MAX_INLINE_BYTES", 0)
    path = tmp_path / "source.onnx"
    ir.save(ir.from_proto(MODEL), path, external_data="out.onnx.data")
    return path


def assert_runs(path):
    feeds = feeds_for(MODEL, 2, 3, 4)
    assert_close(session(path).run(None, feeds)[0], session(MODEL).run(None, feeds)[0])


def test_a_small_model_is_one_file(tmp_path):
    report = fuse(MODEL, tmp_path / "new folder" / "out.json")
    assert "fused (4 heads over 2, causal, a growing cache)" in report[0]
    assert list(files_in(tmp_path / "new folder")) == ["out.json"]
    assert_runs(tmp_path / "new folder" / "out.json")


def test_the_weights_of_the_source_survive(source):
    before = files_in(source.parent)
    for _ in range(2):
        fuse(source, source.with_name("out.onnx"), overwrite=True)
    after = files_in(source.parent)
    assert after.keys() - before.keys() == {"out.onnx", "out.onnx.data.1"}
    assert before.items() <= after.items()
    assert_runs(source.with_name("out.onnx"))


@pytest.mark.parametrize("name", ["source.onnx", "out.onnx.data", "."])
def test_the_source_is_no_output(source, name):
    before = files_in(source.parent)
    with pytest.raises(GqaError, match=r"part of the source model|is a folder"):
        fuse(source, source.parent / name, overwrite=True)
    assert files_in(source.parent) == before


def test_a_file_of_another_kind_is_not_overwritten(tmp_path):
    (settings := tmp_path / "genai_config.json").write_text("{}")
    with pytest.raises(GqaError, match=r"not an \.onnx file"):
        fuse(MODEL, settings, overwrite=True)
    assert settings.read_text() == "{}"


def test_a_model_is_replaced_only_when_asked(tmp_path):
    (other := tmp_path / "other.onnx").write_bytes(b"another model")
    with pytest.raises(GqaError, match="--overwrite"):
        fuse(MODEL, other)
    assert other.read_bytes() == b"another model"
    fuse(MODEL, other, overwrite=True)
    assert_runs(other)


def test_a_failed_write_keeps_the_earlier_output(source, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    fuse(source, source.with_name("fused.onnx"))
    before = files_in(source.parent)
    monkeypatch.setattr(onnx, "save", full_disk)
    with pytest.raises(GqaError, match="No space left"):
        fuse(source, source.with_name("fused.onnx"), right_padded=True, overwrite=True)
    assert files_in(source.parent) == before


def test_fusing_twice_changes_nothing_more(tmp_path):
    fuse(MODEL, tmp_path / "once.onnx")
    assert fuse(tmp_path / "once.onnx", tmp_path / "twice.onnx") == []
    assert_runs(tmp_path / "twice.onnx")
