"""Saves small tokenizers in format 2.0, and the ids and text that tokenizers 1.0 gives for them.

pip install --target NEW tokenizers==1.0.1
PYTHONPATH=NEW python tests/data/tokenizers_2/rebuild.py
"""

import json
from pathlib import Path

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    piece_normalizers,
    pre_tokenizers,
    processors,
)

TEXTS = [
    "", " ", "the cat", " the  hat ", "The cat's 12345\n\nhats\t \n", "<s>the</s> cat <s> at",
    "at<add>the <add> cat", "thé 🙂 ▁cat▁▁", "a" * 101, "cat\nthe\ncat",
]  # fmt: skip
GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
ANCHORED = r"^t|t$|\p{N}{1,3}+|(?i:'S)|[$^]| ?\p{L}+"


def numbered(tokens):
    return {token: i for i, token in enumerate(dict.fromkeys(["<unk>", "<s>", "</s>", *tokens]))}


def bpe(alphabet, space, **options):
    merges = [
        ("a", "t"),
        ("t", "h"),
        ("th", "e"),
        (space, "the"),
        (space, "c"),
        (space + "c", "at"),
    ]
    merges += [(space, space), ("3", "4"), ("1", "2")]
    return models.BPE(numbered([*alphabet, *map("".join, merges)]), merges, **options)


def byte_level(splitter, **parts):
    alphabet = map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)])
    return {
        "model": bpe(alphabet, "Ġ", byte_level=True),
        "pre_tokenizer": splitter and pre_tokenizers.Split(splitter, "isolated"),
        "decoder": decoders.ByteLevel(),
    } | parts


def sentencepiece(**parts):
    alphabet = [*"▁acehst1234", *(f"<0x{byte:02X}>" for byte in range(256))]
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return {
        "model": bpe(alphabet, "▁", unk_token="<unk>", byte_fallback=True, fuse_unk=True),
        "decoder": decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)]),
        "post_processor": processors.TemplateProcessing([{"ids": [1]}, {"seq": "A"}]),
    } | parts


def unigram(prepend="always", whitespace="any_unicode", **parts):
    tokens = numbered([*"▁acehst12", "▁the", "▁cat", "at", "t▁t", "▁▁"])
    return {
        "model": models.Unigram([(token, -1 - i / 16) for token, i in tokens.items()], 0),
        "normalizer": normalizers.NFKC(),
        "piece_normalizer": piece_normalizers.Metaspace("▁", prepend, whitespace),
        "pre_tokenizer": pre_tokenizers.Split("▁", "merged_with_next"),
        "decoder": decoders.Metaspace(),
        "post_processor": processors.TemplateProcessing([{"seq": "A"}, {"ids": [2]}]),
    } | parts


SPACES = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
WORDS = numbered(["the", "cat", "hat", "a", "'", "s", "##s", "##a", "##t"])
TOKENIZERS = {
    "byte-level": byte_level(Regex(GPT_2, syntax="oniguruma"), normalizer=normalizers.NFC()),
    "byte-level-prefix": byte_level(Regex(GPT_2), piece_normalizer=piece_normalizers.PrefixSpace()),
    "byte-level-anchors": byte_level(Regex(ANCHORED)),
    "sentencepiece-first": sentencepiece(
        piece_normalizer=piece_normalizers.Metaspace("▁", "first")
    ),
    "sentencepiece-normalizer": sentencepiece(normalizer=normalizers.Sequence(SPACES)),
    "unigram": unigram(),
    "unigram-spaces": unigram(whitespace="only_space"),
    "wordpiece": {
        "model": models.WordPiece(WORDS, unk_token="<unk>"),
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
        "decoder": decoders.WordPiece(),
        "post_processor": processors.TemplateProcessing(
            [{"ids": [1]}, {"seq": "A"}, {"ids": [2, 2]}]
        ),
    },
    "wordlevel": {"model": models.WordLevel(WORDS), "pre_tokenizer": pre_tokenizers.Whitespace()},
}


def assembled(model, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.add_special_tokens(["<s>", AddedToken("</s>", control=True)])
    tokenizer.add_tokens(["<add>"])
    return tokenizer


if __name__ == "__main__":
    here, expected = Path(__file__).parent, {}
    for name, parts in TOKENIZERS.items():
        tokenizer = assembled(**parts)
        tokenizer.save(here / f"{name}.json", pretty=False)
        compiled = tokenizer.compile()
        encoded = {text: compiled.encode(text).ids for text in TEXTS}
        expected[name] = [(text, ids, compiled.decode(ids)) for text, ids in encoded.items()]
    (here / "expected.json").write_text(json.dumps(expected))
