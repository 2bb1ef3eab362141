"""Loads a model's tokenizer, with the tokens that its settings add, as transformers does."""

from __future__ import annotations

import json
from typing import Any

from tokenizers import AddedToken, Tokenizer

from gqa_compiler.generation.tokenizer_format import InexpressibleError, to_format_1
from gqa_compiler.model_files.settings import JsonFile, SettingsFiles
from gqa_compiler.support.errors import GqaError

TOKENIZER_FILE = "tokenizer.json"
_STANDARD = tuple(f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ADDED, _EXTRA = "added_tokens_decoder", "extra_special_tokens"


def load_tokenizer(files: SettingsFiles) -> tuple[Tokenizer, dict[str, str]]:
    """Also returns the special tokens by the names that a template knows them by."""
    tokenizer = _parse(files)
    config = files.json("tokenizer_config.json")
    added = config.get(_ADDED, dict)
    # The older file wins, but counts only where the newer one does not list the added tokens.
    sources = [config, files.json("special_tokens_map.json")] if added is None else [config]
    named = {name: token for file in sources for name, token in _named_tokens(file).items()}
    extra = [token for file in sources for token in _extra_tokens(file)]

    if not all(number.isdecimal() and len(number) < 10 for number in added or ()):
        raise config.bad_value(_ADDED, added)
    listed = [_token(config, _ADDED, added[number]) for number in sorted(added or (), key=int)]
    tokenizer.add_tokens(listed)
    known = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    specials = [known.get(token.content, token) for token in named.values()]
    tokenizer.add_special_tokens(specials + [t for t in extra if t.content not in known])
    return tokenizer, {name: token.content for name, token in named.items()}


def end_token_text(files: SettingsFiles, named: dict[str, str]) -> str | None:
    if "eos_token" in named:
        return named["eos_token"]
    token = _named_tokens(files.json("special_tokens_map.json")).get("eos_token")
    return None if token is None else token.content


def _parse(files: SettingsFiles) -> Tokenizer:
    if (text := files.text(TOKENIZER_FILE)) is None:
        raise GqaError(
            f"{files.folder} has no {TOKENIZER_FILE}. Copy the model's tokenizer files into it, or "
            "put them beside the ONNX file and compile again."
        )
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        tokenizer = _parse_format_2(files.json(TOKENIZER_FILE), error)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _parse_format_2(file: JsonFile, first_error: Exception) -> Tokenizer:
    """Tried second, so that the usual file is parsed once."""
    if (version := file.get("version", str)) in (None, "1.0"):
        raise GqaError(f"{file.path} is not a valid tokenizer: {first_error}") from first_error
    advice = "Replace it with the model's own, in format 1.0."
    if version != "2.0":
        raise GqaError(f"{file.path} has the unknown format {version:.20}. {advice}")
    try:
        return Tokenizer.from_str(json.dumps(to_format_1(file.content)))
    except InexpressibleError as error:
        raise GqaError(f"{file.path} uses {error}, which is not supported. {advice}") from error
    except Exception as error:  # damaged content, or the library's refusal
        raise GqaError(f"{file.path} is not a valid tokenizer: {error!r:.200}") from error


def _named_tokens(file: JsonFile) -> dict[str, AddedToken]:
    values = {
        key: value
        for key, value in file.content.items()
        if key in _STANDARD or (key.endswith("_token") and isinstance(value, str | dict))
    }
    if isinstance(extra := file.get(_EXTRA, dict, list), dict):
        values |= extra
    return {key: _token(file, key, value) for key, value in values.items() if value}


def _extra_tokens(file: JsonFile) -> list[AddedToken]:
    key = _EXTRA if file.get(_EXTRA, dict, list) else "additional_special_tokens"
    values = file.get(key, dict, list)
    return [_token(file, key, value) for value in values] if isinstance(values, list) else []


def _token(file: JsonFile, key: str, value: Any) -> AddedToken:
    try:
        if isinstance(value, str):
            return AddedToken(value, special=True)
        return AddedToken(value["content"], **{f: value[f] for f in _FLAGS if f in value})
    except (KeyError, TypeError, UnicodeError) as error:
        raise file.bad_value(key, value) from error
