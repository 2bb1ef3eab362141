import io
import json
import os
import signal

import pytest

import gqa_compiler
from gqa_compiler.cli import chat
from tests.helpers.talkers import CITY, TOKENIZER, WEATHER, dictate, write_talker


@pytest.fixture(scope="module")
def folder(llama, tmp_path_factory):
    return write_talker(llama[1], tmp_path_factory.mktemp("talker") / "build")


@pytest.fixture
def generator(folder, monkeypatch):
    """The one that the command will use."""
    generator = gqa_compiler.TextGenerator(folder)
    monkeypatch.setattr(gqa_compiler, "TextGenerator", lambda *_, **__: generator, raising=False)
    return generator


@pytest.fixture
def pipe(monkeypatch):
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


def spelled(prompts):
    return [TOKENIZER.decode(tokens) for tokens in prompts]


def test_generate_takes_schemas_and_tools(gqac, folder, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([WEATHER]), "utf-8-sig")
    command = ["generate", folder, "--prompt=a", "--template-arg=enable_thinking=False"]
    assert gqac(*command, "--json-schema", json.dumps(CITY), "--stop=sl").out == '{"city": "O\n'
    output = gqac(*command, "--tools", tmp_path / "tools.json", "--tool-choice=required").out
    assert json.loads(output) == {"name": "weather", "arguments": {"city": "Oslo"}}
    assert "--json-schema is not valid" in gqac(*command, "--json-schema={", status=1).err


def test_a_pipe_gives_a_turn_a_line(gqac, folder, generator, pipe):
    prompts = dictate(generator, "<think>Hm</think>Yes")
    pipe("\ufeffé\r\n\r\n/clear".encode())
    output = gqac("chat", folder, "--system=S")
    assert (output.out, output.err.split()) == ("Yes\nYes\n", ["Hm", "Hm"])
    first = "system:Suser:éassistant:"
    assert spelled(prompts) == [first, first + "Yesuser:/clearassistant:"]


def test_a_full_context_ends_a_piped_chat(gqac, folder, generator, pipe):
    dictate(generator, "x" * 200)
    pipe(b"a\nb\nc\n")
    output = gqac("chat", folder, status=1)
    assert "the reply was cut at 256 tokens" in output.err
    assert "error: The context is full" in output.err


def test_ctrl_c_stops_a_reply_and_not_the_chat(gqac, folder, generator, pipe, monkeypatch):
    def write(text):
        if text == "b":
            os.kill(os.getpid(), signal.SIGINT)

    prompts = dictate(generator, "abcdef")
    turns = ["1", "2", "/undo", "x" * 300, "3", "/clear", "4", "/exit", "5"]
    pipe(b"")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(chat, "_typed_turns", lambda: turns)
    monkeypatch.setattr(chat.render, "write", write)
    notes = gqac("chat", folder).err
    assert notes.count("Cancelled.") == 4 and "The context is full" in notes
    assert [text for text in spelled(prompts) if len(text) < 300] == [
        "user:1assistant:",
        "user:1assistant:abuser:2assistant:",
        "user:1assistant:abuser:3assistant:",
        "user:4assistant:",
    ]
