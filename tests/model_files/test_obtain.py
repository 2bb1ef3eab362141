"""From a name or a folder to ONNX files, against a mock hub and a stand-in for the builder."""

import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import constants

import gqa_compiler
from gqa_compiler import GqaError, GqaWarning
from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.cli import main
from gqa_compiler.model_files import checkpoint
from gqa_compiler.model_files.builder_config import for_builder
from gqa_compiler.model_files.obtain import Choice, obtain
from gqa_compiler.model_files.settings import JsonFile
from gqa_compiler.model_files.variants import variants_among
from gqa_compiler.verify.run import verify
from tests.helpers.mock_hub import MockHub
from tests.helpers.text_models import parse

CONFIG = json.dumps({"architectures": ["LlamaForCausalLM"]}).encode()
CHECKPOINT = {"config.json": CONFIG, "model.safetensors": b"weights", "tokenizer.json": b"{}"}
BUILDER = """
import json, os, shutil, sys
# architectures[0] == "LlamaForCausalLM", architectures[0] == "Gemma4ForConditionalGeneration"
option = lambda name: sys.argv[sys.argv.index(name) + 1]
if b"fail" in open(option("--input") + "/tokenizer.json", "rb").read():
    sys.exit("ValueError: " + open(option("--input") + "/tokenizer.json").read())
shutil.copy(os.path.dirname(__file__) + "/model.onnx", option("--output"))
seen = [sys.argv, sorted(os.listdir(option("--input"))), os.environ["HF_HUB_OFFLINE"]]
json.dump(seen, open(option("--output") + "/seen.json", "w"))
"""


def graph(addend=1.0, data=None):
    """y = x + addend. With `data`, the addend is in that file instead."""
    weight = np.full(2, addend, "float32")
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=weight)
    if data:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], data)
        model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def gemma4(**text):
    config = {"architectures": ["Gemma4ForConditionalGeneration"], "text_config": text}
    return json.dumps(config).encode()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def builder(tmp_path, monkeypatch):
    models = tmp_path / "site/onnxruntime_genai/models"
    models.mkdir(parents=True)
    (models.parent / "__init__.py").touch()
    (models / "builder.py").write_text(BUILDER)
    (models / "model.onnx").write_bytes(graph(7))
    monkeypatch.delitem(sys.modules, "onnxruntime_genai", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("GQAC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(checkpoint, "_PACKAGES", ("onnxruntime_genai",))
    monkeypatch.setattr(checkpoint.metadata, "version", lambda _: "1")


def answer(folder):
    return gqa_compiler.load(folder).run(None, {"x": np.zeros(2, "float32")})[0][0]


def seen_by_builder(files):
    return json.loads((files.graph.parent / "seen.json").read_text())


def test_a_variant_comes_with_only_its_own_files_and_verify_finds_it_again(hub):
    hub.repositories["org/name"] = CHECKPOINT | {
        "onnx/model.onnx": graph(),
        "onnx/model_q4.onnx": graph(data="./q4.bin"),
        "onnx/q4.bin": np.full(2, 4, "float32").tobytes(),
        "modeling.py": b"raise SystemExit",
    }
    said = []
    gqa_compiler.compile("org/name", "build", variant="q4", progress=said.append)
    assert answer("build") == 4
    assert Path("build/tokenizer.json").exists()
    assert said[0] == "org/name is not a file or folder here. Looking it up on Hugging Face"
    assert "Downloading onnx/q4.bin of org/name: 8 bytes" in said
    assert verify("build", "org/name").passed
    assert hub.downloads == ["config.json", "onnx/model_q4.onnx", "onnx/q4.bin", "tokenizer.json"]


def test_without_a_network_only_what_was_downloaded_works(hub):
    hub.repositories["org/name"] = {"cpu/int4/model.onnx": graph()}
    online = obtain("org/name", Choice())
    hub.shutdown()
    hub.server_close()
    assert obtain("org/name", Choice()) == online
    with pytest.raises(GqaError, match=r"org/other .* cannot be reached .*Check the network"):
        obtain("org/other", Choice())


@pytest.mark.parametrize(
    ("name", "choice", "message"),
    [
        ("org/two", Choice(), r"Choose one with --variant:\n  fp32  onnx/model.onnx\n  q4 "),
        ("org/two", Choice("q5"), r"no variant 'q5'. It has:\n  fp32"),
        ("org/two", Choice(precision="fp16"), "no safetensors checkpoint for --precision"),
        ("org/two", Choice("q4", "int4"), "but not both"),
        ("org/two@v2", Choice(), "no such branch"),
        ("org/gated", Choice(), "org/gated is gated. Ask for access"),
        ("org/tpyo", Choice(), "no model file or folder at org/tpyo, and .* no public model"),
        ("org/pickled", Choice(), "pickles, which could run code"),
    ],
)
def test_each_failure_has_its_own_message_and_downloads_no_weights(hub, name, choice, message):
    two = {"onnx/model.onnx": graph(), "onnx/model_q4.onnx": graph()}
    pickled = {"config.json": CONFIG, "pytorch_model.bin": b""}
    hub.repositories |= {"org/two": two, "org/gated": CHECKPOINT, "org/pickled": pickled}
    hub.gated.add("org/gated")
    with pytest.raises(GqaError, match=message):
        obtain(name, choice)
    assert set(hub.downloads) <= {"config.json"}


@pytest.mark.parametrize(
    "path", ["models/tpyo", "./a/b", "a/b/", "a/b/c", "a/model.onnx", "tpyo", Path("a/b")]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, path):
    Path("models").mkdir()
    with pytest.raises(GqaError, match="There is no model file or folder at"):
        obtain(path, Choice())
    assert hub.requests == []


def test_a_folder_wins_over_a_name_unless_the_scheme_is_given(hub):
    hub.repositories["org/name"] = {"model.onnx": graph(2)}
    Path("org/name").mkdir(parents=True)
    Path("org/name/model.onnx").write_bytes(graph(1))
    assert obtain("org/name", Choice()).graph.read_bytes() == graph(1)
    assert obtain("hf://org/name@main", Choice()).graph.read_bytes() == graph(2)


def test_a_checkpoint_is_exported_once_and_the_builder_sees_no_code(hub, builder, capsys):
    hub.repositories["org/name"] = CHECKPOINT | {"modeling.py": b"", "pytorch_model.bin": b""}
    with pytest.raises(SystemExit, match="0"):
        main(["compile", "org/name", "-o", "build"])
    assert "exported as int4" in capsys.readouterr().out
    assert answer("build") == 7
    said = []
    arguments, names, offline = seen_by_builder(obtain("org/name", Choice(), said.append))
    assert not any("Exporting" in line for line in said)
    assert names == sorted(CHECKPOINT) == sorted(hub.downloads)
    assert {"hf_remote=false", "int4", "cpu"} <= set(arguments) and offline == "1"
    assert ArtifactCache().clear().exports == 1
    assert ArtifactCache().info().exports == 0


def test_a_local_checkpoint_is_exported_for_its_target_and_again_once_it_changes(hub, builder):
    index = json.dumps({"weight_map": {"a": "part.safetensors"}}).encode()
    files = {"config.json": CONFIG, "model.safetensors.index.json": index, "tokenizer.json": b"{}"}
    for name, content in (files | {"part.safetensors": b"1", "modeling.py": b""}).items():
        Path(name).write_bytes(content)
    choice = Choice(precision="fp16", target="webgpu")
    arguments, names, _ = seen_by_builder(first := obtain(".", choice))
    assert {"fp16", "webgpu"} <= set(arguments)
    assert names == sorted([*files, "part.safetensors"])
    for size in range(2, 6):
        Path("part.safetensors").write_bytes(bytes(size))
        assert obtain(".", choice).graph != first.graph
    assert ArtifactCache().info().exports == 3


def test_published_variants_are_listed_when_the_checkpoint_is_taken_instead(hub, builder):
    hub.repositories["org/name"] = CHECKPOINT | {"model.onnx": b"", "model_q4.onnx": b""}
    with pytest.warns(GqaWarning, match=r"add --variant:\n  model  model.onnx\n  q4 "):
        assert obtain("org/name", Choice()).precision == "int4"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": b'{"architectures": ["BertModel"]}'}, "architecture 'BertModel'"),
        ({"config.json": gemma4(num_kv_shared_layers=2)}, "cannot export Gemma 4's per-layer"),
        ({"tokenizer.json": b"fail badly"}, "builder failed, exporting org/name:\n.*fail badly"),
        ({"tokenizer.json": b"fail: pass trust_remote_code"}, "own code, which is never run"),
    ],
)
def test_a_failed_export_says_why_and_leaves_nothing(hub, builder, files, message):
    hub.repositories["org/name"] = CHECKPOINT | files
    with pytest.raises(GqaError, match=message):
        obtain("org/name", Choice())
    assert ArtifactCache().info().exports == 0


@pytest.mark.parametrize(
    "full_layers",
    [
        {"global_head_dim": 64, "num_global_key_value_heads": 1, "attention_k_eq_v": True},
        {"per_layer_config": {"1": {"head_dim": 64, "num_key_value_heads": 1}}},
    ],
)
def test_the_builder_is_told_the_heads_of_gemma_4s_full_layers(full_layers):
    text = gemma4(head_dim=32, num_key_value_heads=2, **full_layers).decode()
    config = for_builder(JsonFile(Path("config.json"), text))
    assert (config["global_head_dim"], config["num_global_key_value_heads"]) == (64, 1)
    assert config["architectures"] == ["Gemma4UnifiedForConditionalGeneration"]  # it is dense


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("Gemma3ForCausalLM", {"rope_scaling": {"rope_type": "linear", "factor": 8}}),
        (
            "GraniteMoeHybridForCausalLM",
            {"num_local_experts": 4, "position_embedding_type": "rope"},
        ),
        ("OlmoForCausalLM", {}),
        ("SmolLM3ForCausalLM", {"no_rope_layers": [1, 0]}),
    ],
)
def test_what_the_builder_gets_wrong_is_refused(architecture, settings):
    config = JsonFile(Path("config.json"), json.dumps({"architectures": [architecture]} | settings))
    with pytest.raises(GqaError, match="builder cannot export"):
        for_builder(config)


def test_a_missing_exporter_is_named_before_the_weights_are_downloaded(hub, monkeypatch):
    hub.repositories["org/name"] = CHECKPOINT
    monkeypatch.setattr(checkpoint, "_PACKAGES", ("not_installed",))
    with pytest.raises(GqaError, match=r'pip install "gqa-compiler\[export\]"'):
        obtain("org/name", Choice())
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("decoder_model decoder_with_past_model decoder_model_merged", ["decoder_model_merged"]),
        ("decoder_model decoder_with_past_model", ["decoder_model", "decoder_with_past_model"]),
        ("onnx/decoder_model_merged_q4 onnx/embed_tokens_q4 onnx/vision_encoder_q4", ["q4"]),
        (
            "cpu/int4/model gpu/phi-text gpu/phi-vision gpu/phi-embedding",
            ["cpu/int4", "gpu/phi-text"],
        ),
        ("model_q4 onnx/model_q4", ["model_q4.onnx", "onnx/model_q4.onnx"]),
        ("embedding", ["embedding"]),
    ],
)
def test_the_graphs_of_one_model_are_one_variant(files, expected):
    assert list(variants_among(f"{name}.onnx" for name in files.split())) == expected
