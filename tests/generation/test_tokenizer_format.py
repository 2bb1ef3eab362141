"""A tokenizer.json of format 2.0 gives the ids and the text that tokenizers 1.0 gives."""

import json

import pytest

from gqa_compiler import GqaError
from gqa_compiler.generation.messages import checked_conversation
from gqa_compiler.generation.text import TextCodec
from tests.helpers.paths import DATA

SAVED = DATA / "tokenizers_2"
EXPECTED = json.loads((SAVED / "expected.json").read_text())


def codec(name, old="", new=""):
    text = (SAVED / f"{name}.json").read_text("utf-8")
    assert old in text
    config = {"chat_template": "<s>{{ messages[0].content }}"}
    files = {"tokenizer.json": text.replace(old, new), "tokenizer_config.json": json.dumps(config)}
    return TextCodec(SAVED, {name: content.encode() for name, content in files.items()})


@pytest.mark.parametrize("name", EXPECTED)
def test_ids_and_text_are_the_same(name):
    ours = codec(name)
    for text, ids, decoded in EXPECTED[name]:
        assert ours.encode(text) == ids, text
        decoder = ours.decoder([])
        assert "".join(map(decoder.feed, ids)) + decoder.release() == decoded, text


@pytest.mark.parametrize("name", ["byte-level-prefix", "sentencepiece-first", "wordpiece"])
def test_a_control_token_in_a_message_stays_text(name):
    start, *others = codec(name).encode_chat(
        checked_conversation([{"role": "user", "content": "the<s>cat"}])
    )
    assert start == 1 and others and start not in others


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("unigram", '"prepend":"always"', '"prepend":"never"', "a Metaspace that"),
        ("unigram", "MergedWithNext", "Isolated", "a Metaspace that"),
        ("byte-level-anchors", "(?i:", "(?m:", r"'\(\?m' in the fancy_regex pattern"),
        ("byte-level-anchors", "[$^]", "[[:alpha:]]", "alpha"),
        ("byte-level-anchors", "[$^]", "(ab){1,2}+", "fancy_regex pattern"),
        ("byte-level-prefix", "PrefixSpace", "Novel", "piece normalizer 'Novel'"),
        ("wordpiece", "TemplateProcessing", "Novel", "post-processor 'Novel'"),
        ("wordlevel", '"vocab"', '"words"', "not a valid tokenizer"),
    ],
)
def test_what_cannot_be_converted_is_named(name, old, new, message):
    with pytest.raises(GqaError, match=rf"tokenizer\.json .*{message}"):
        codec(name, old, new)
