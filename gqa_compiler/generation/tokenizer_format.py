"""Rewrites a tokenizer.json of format 2.0, which tokenizers 1.0 saves, in format 1.0."""

from __future__ import annotations

import re
from typing import Any

Json = dict[str, Any]

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
_DEFAULTS = {"Split": {"behavior": "Isolated", "invert": False}}
_CLASS = r"\[\^?\]?(?:\\.|\[(?:\\.|[^][\\])*\]|[^][\\])*\]"
_ATOM = re.compile(rf"(\\[pPx]\{{\w*\}}|\\.|{_CLASS}|\(\?[a-zA-Z-]+|.)(\{{[\d,]+\}}\+)?", re.DOTALL)
_ANCHORS = {"^": r"\A", "$": r"\z"}
# Flags but for `i`, word edges, and POSIX classes or differences of classes.
_READ_OTHERWISE = re.compile(r"\(\?.*[^-i].*|\\[<>]|\[.*(\[:|--|~~).*", re.DOTALL)


class InexpressibleError(Exception):
    """Names a part of the tokenizer that format 1.0 has no words for."""


def to_format_1(content: Json) -> Json:
    """Padding and truncation are left out, since generation uses neither."""
    model = dict(content["model"])
    if model["type"] == "WordPiece" and model.get("max_input_chars_per_word") is None:
        model["max_input_chars_per_word"] = 2**32 - 1  # no limit
    normalizers = _steps(content.get("normalizer"), "normalizers")
    splitters = _steps(content.get("pre_tokenizer"), "pretokenizers")
    decoders = [
        _BYTE_LEVEL if step["type"] == "ByteLevel" else step
        for step in _steps(content.get("decoder"), "decoders")
    ]
    if pieces := content.get("piece_normalizer"):
        splitters = _piece_steps(pieces, splitters) + splitters
    if model.pop("byte_level", False):
        splitters.append(_BYTE_LEVEL | {"use_regex": False})
        decoders = [_BYTE_LEVEL]  # such a model decodes by itself
    return {
        "version": "1.0",
        "added_tokens": content.get("added_tokens") or [],
        "normalizer": _sequence(normalizers, "normalizers"),
        "pre_tokenizer": _sequence(splitters, "pretokenizers"),
        "model": model,
        "post_processor": _template(content.get("post_processor")),
        "decoder": _sequence(decoders, "decoders"),
    }


def _steps(component: Json | None, key: str) -> list[Json]:
    if component is None:
        return []
    if component["type"] == "Sequence":
        return [step for member in component[key] for step in _steps(member, key)]
    step: Json = _DEFAULTS.get(component["type"], {}) | component
    if isinstance(regex := step.get("pattern", {}).get("Regex"), dict):
        step["pattern"] = {"Regex": _in_oniguruma(regex["pattern"], regex["syntax"])}
    return [step]


def _sequence(steps: list[Json], key: str) -> Json | None:
    return {"type": "Sequence", key: steps} if steps else None


def _in_oniguruma(pattern: str, syntax: str) -> str:
    """Format 1.0 has only this dialect of regular expressions."""

    def translated(match: re.Match[str]) -> str:
        atom, possessive = match.groups()
        if _READ_OTHERWISE.fullmatch(atom) or (possessive and atom == ")"):
            raise InexpressibleError(f"{match[0]!r:.40} in the {syntax} pattern {pattern!r:.80}")
        return f"(?>{match[0][:-1]})" if possessive else _ANCHORS.get(atom, atom)

    return pattern if syntax == "oniguruma" else _ATOM.sub(translated, pattern)


def _piece_steps(pieces: Json, splitters: list[Json]) -> list[Json]:
    """A piece is the text between two added tokens, which is what a first pre-tokenizer gets."""
    if pieces["type"] == "PrefixSpace":
        return [_metaspace(" ", "always")]
    if pieces["type"] != "Metaspace":
        raise InexpressibleError(f"the piece normalizer {pieces['type']!r:.40}")
    mark = pieces["replacement"]
    metaspace = _metaspace(mark, pieces["prepend"])
    if pieces["whitespace_match"] == "only_space":
        return [metaspace]
    # Format 1.0 can drop runs of whitespace only by cutting there and marking every word.
    cut = {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext"}
    if pieces["prepend"] != "always" or splitters[:1] != [cut | {"invert": False}]:
        raise InexpressibleError(
            "a Metaspace that matches any whitespace, and does not mark and split every word"
        )
    return [{"type": "WhitespaceSplit"}, metaspace]


def _metaspace(mark: str, prepend: str) -> Json:
    return {"type": "Metaspace", "replacement": mark, "prepend_scheme": prepend, "split": False}


def _template(processor: Json | None) -> Json | None:
    """Format 2.0 writes the ids in place, where 1.0 names them. Only single texts are encoded."""
    if processor is None:
        return None
    if processor["type"] != "TemplateProcessing":
        raise InexpressibleError(f"the post-processor {processor['type']!r:.40}")
    single, named = [], {}
    for piece in processor["single"]:
        if "seq" in piece:
            single.append({"Sequence": {"id": "A", "type_id": 0}})
        else:
            ids, name = piece["ids"], str(piece["ids"])
            single.append({"SpecialToken": {"id": name, "type_id": 0}})
            named[name] = {"id": name, "ids": ids, "tokens": [name] * len(ids)}
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": named}
