"""Files of format 1 must open in every later release, so never regenerate format_1/.

The first release compiled cpu/ and webgpu/ from source/, and tuned into tuned/. The timings in
database/ are made up. Damaged copies of such files must end in a GqaError.
"""

import json
import platform
import random
import shutil
import warnings

import onnx
import pytest

import gqa_compiler
from gqa_compiler import GqaError, GqaWarning
from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.cli import render, render_tuning
from gqa_compiler.ir.workloads import MatMul
from gqa_compiler.targets.webgpu.host_files import host_files
from gqa_compiler.tuning.measure import bundle
from gqa_compiler.tuning.measure.judge import Contest
from gqa_compiler.tuning.upkeep import list_records, merge, prune
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.lookup import RecordLookup
from gqa_compiler.verify.run import verify
from tests.helpers.folders import files_in
from tests.helpers.mutations import damaged_bytes, damaged_json
from tests.helpers.paths import DATA
from tests.helpers.text_files import write_json, write_text_files
from tests.helpers.text_models import assert_same, llama_feeds, normal, parse, session
from tests.helpers.tuning_records import SPEC, task_of

FORMAT_1 = DATA / "format_1"


def test_a_manifest_of_format_1_opens(capsys):
    manifest = Manifest.read(FORMAT_1)
    assert (manifest.target, manifest.arch) == ("cpu", "x86-64-v3")
    spec = manifest.attention[0].spec
    assert (spec.heads, spec.kv_heads, spec.head_size, spec.rotary_size) == (4, 2, 32, 32)
    assert manifest.signature.caches["present.0.key"] == "past_key_values.0.key"
    assert manifest.signature.inputs[2].shape == ["batch_size", 2, "past_sequence_length", 32]
    render.artifact(manifest)
    assert "libgqa_model.so" in capsys.readouterr().out


def test_a_database_of_format_1_opens_and_merges_unchanged(tmp_path):
    contents = Database(FORMAT_1 / "database").read()
    assert not contents.damaged
    assert sorted(r.kind for r in contents.records) == ["failure", "trial", "winner", "winner"]
    searches = list_records(FORMAT_1 / "database").searches
    assert {search.key.spec: search.winner.gain for search in searches} == {
        AttentionSpec(4, 2, 32, rotary_size=32): 1.25,
        MatMul(128, 192, "float32"): 1,
    }
    merge([FORMAT_1 / "database"], tmp_path)
    assert files_in(FORMAT_1 / "database").items() <= files_in(tmp_path).items()


@pytest.fixture(params=["cpu", "webgpu"])
def released(request, tmp_path):
    """A copy of a whole artifact of format 1."""
    if request.param == "webgpu":
        request.getfixturevalue("adapter")
    elif platform.machine() != "x86_64":
        pytest.skip("the library is for x86-64")
    return shutil.copytree(FORMAT_1 / request.param, tmp_path / "build")


def test_an_artifact_of_format_1_verifies_runs_and_generates(released, ort):
    before, source = files_in(released), FORMAT_1 / "source"
    assert verify(released, source).passed
    model = gqa_compiler.load(released)
    assert files_in(released) == before
    for path in released.iterdir():
        path.write_bytes(b"")  # as `cp` begins
    feeds = llama_feeds(model, [[1, 2, 3]])
    expected = session(ort, onnx.load(source / "model.onnx")).run(["logits"], feeds)
    assert_same(model.run(["logits"], feeds), expected, 1e-4)
    assert (
        gqa_compiler.TextGenerator(model).generate("one two three", max_tokens=4).text
        == " seven green one one"
    )
    assert model.attention(0).get_inputs()[0].name == "query"


def test_weights_of_another_build_of_format_1_are_refused(released):
    (released / "weights.bin").write_bytes((released / "weights.bin").read_bytes()[::-1])
    with pytest.raises(GqaError, match=r"weights\.bin is damaged or from another build"):
        gqa_compiler.load(released)


@pytest.mark.parametrize("own_host", [True, False])
def test_javascript_runs_an_artifact_of_format_1(browser, tmp_path, ort, own_host):
    folder = shutil.copytree(FORMAT_1 / "webgpu", tmp_path / "build")
    if not own_host:
        (folder / "index.js").write_text(host_files()["index.js"], "utf-8")
    code = """
        const session = await open();
        const row = (...values) => new Tensor("int64", BigInt64Array.from(values, BigInt), [1, 2]);
        const feeds = { input_ids: row(1, 2), attention_mask: row(1, 1) };
        for (const past of session.caches.values()) {
            feeds[past] = new Tensor("float32", [], [1, 1, 0, 16]);
        }
        return list((await session.run(feeds)).logits);
    """
    feeds = llama_feeds(Manifest.read(folder), [[1, 2]])
    (logits,) = session(ort, onnx.load(FORMAT_1 / "source" / "model.onnx")).run(["logits"], feeds)
    assert browser.run(folder, code) == pytest.approx(logits.ravel().tolist(), abs=1e-4)


def test_a_compile_replaces_an_artifact_of_format_1(released):
    model = parse("(float[n] x) => (float[n] y) { y = Add(x, w) }", w=normal(1))
    manifest = gqa_compiler.compile(model, released)
    assert files_in(released).keys() == {"manifest.json", *manifest.files}


def test_the_records_of_a_real_search_of_format_1_open():
    contents = Database(FORMAT_1 / "tuned").read()
    assert not contents.damaged
    assert sorted(r.kind for r in contents.records) == ["trial"] * 3 + ["winner"] * 3


def refusals(path, use, count):
    """Damages a JSON file in many ways. Returns the share that `use` refuses."""
    original, refused = path.read_bytes(), 0
    content = json.loads(original)
    for seed in range(count):
        rng = random.Random(seed)
        as_json = json.dumps(damaged_json(content, rng)).encode()
        path.write_bytes(as_json if seed % 5 else damaged_bytes(original, rng))
        try:
            use()
        except GqaError:
            refused += 1
    path.write_bytes(original)
    return refused / count


def test_a_damaged_manifest(llama, tmp_path, capsys):
    folder = shutil.copytree(llama[1], tmp_path / "build")
    feeds = llama_feeds(gqa_compiler.load(folder), [[1, 2]], capacity=2)
    expected = gqa_compiler.load(folder).run(["logits"], feeds)[0].tobytes()

    def use():
        render.artifact(Manifest.read(folder))
        model = gqa_compiler.load(folder, threads=1)
        for inplace in (False, True):
            assert model.run(["logits"], feeds, inplace=inplace)[0].tobytes() == expected
        list(gqa_compiler.TextGenerator(model).stream_tokens([1, 2], max_tokens=2))

    assert 0.5 < refusals(folder / "manifest.json", use, 200) < 1


def test_damaged_records(tmp_path, capsys):
    source = next((FORMAT_1 / "database").glob("*attention*"))
    (path := tmp_path / "one.jsonl").write_bytes(source.read_bytes().splitlines()[-1])
    space = task_of(workload=AttentionSpec(4, 2, 32, rotary_size=32), arch="x86-64-v3").space

    def use():
        with warnings.catch_warnings(record=True, action="always", category=GqaWarning) as skipped:
            render_tuning.listing(list_records(path))
            prune(path, dry_run=True)
            assert RecordLookup([path], shipped=False)(space)
        if skipped:
            raise GqaError

    assert 0.5 < refusals(path, use, 300) < 1


def test_a_damaged_bundle(llama, tmp_path):
    shutil.copytree(llama[1], tmp_path / "built")
    task = task_of(workload=SPEC)
    contest = Contest(task.key, task.default, task.typical, task.smallest)
    bundle.write(tmp_path, [bundle.Search(contest, 0, "built", [])])

    def use():
        assert bundle.measure(tmp_path, tmp_path / "db").trials == 0

    assert 0.5 < refusals(tmp_path / bundle.FILE_NAME, use, 200) < 1


@pytest.mark.parametrize("name", ["genai_config.json", "tokenizer_config.json"])
def test_damaged_settings(llama, tmp_path, name):
    folder = write_text_files(shutil.copytree(llama[1], tmp_path / "build"))
    decoder = {
        "inputs": {"input_ids": "input_ids", "past_key_names": "past_key_values.%d.key"},
        "outputs": {"logits": "logits", "present_key_names": "present.%d.key"},
        "session_options": {
            "provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "99"}}]
        },
    }
    settings = {"context_length": 99, "eos_token_id": [1, 2], "decoder": decoder}
    write_json(folder / "genai_config.json", model=settings)

    def use():
        model = gqa_compiler.load(folder, threads=1)
        assert gqa_compiler.TextGenerator(model).generate("a", max_tokens=2).prompt_tokens

    assert 0.3 < refusals(folder / name, use, 100) < 1
