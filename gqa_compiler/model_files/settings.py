"""Reads the text and JSON files that come with a model."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gqa_compiler.support.errors import GqaError, file_errors, refuse_lfs_content

MAX_BYTES = 256 << 20  # the largest tokenizers take about 35 MB


def read_bytes(path: Path) -> bytes:
    with file_errors(f"read {path}"), path.open("rb") as file:
        if path.stat().st_size > MAX_BYTES:
            raise GqaError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
        return file.read()


def read_text(path: Path) -> str:
    return _decode(read_bytes(path), path)


def _decode(content: bytes, path: Path) -> str:
    refuse_lfs_content(content, path)
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise GqaError(f"{path} is not UTF-8 text: {error}") from error


@dataclass(frozen=True)
class SettingsFiles:
    """A folder's files by name, as they were when it was read. The folder is for messages."""

    folder: Path
    contents: Mapping[str, bytes]

    def text(self, name: str) -> str | None:
        return _decode(self.contents[name], self.folder / name) if name in self.contents else None

    def json(self, name: str) -> JsonFile:
        return JsonFile(self.folder / name, self.text(name))


class JsonFile:
    """An optional file of settings. A missing one, whose text is None, sets nothing."""

    def __init__(self, path: Path, text: str | None) -> None:
        self.path = path
        try:
            self.content = {} if text is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise GqaError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(self.content, dict):
            raise GqaError(f"{path} holds no JSON object.")

    def get(self, key: str, *kinds: type) -> Any:
        """The value at a dotted key, which must be of one of `kinds`; None if it is not set."""
        value = self.content
        for part in key.split("."):
            if not isinstance(value, dict):
                raise GqaError(f"{self.path} has no JSON object where {key} belongs.")
            if (value := value.get(part)) is None:
                return None
        if type(value) not in kinds:
            raise self.bad_value(key, value)
        return value

    def bad_value(self, key: str, value: object) -> GqaError:
        return GqaError(f"{self.path} has an invalid {key}: {value!r:.80}")


def provider_options(genai: JsonFile) -> dict[str, Any]:
    """The options of each provider that genai_config.json says the model was exported for."""
    entries = genai.get("model.decoder.session_options.provider_options", list) or []
    return {name: x for entry in entries if isinstance(entry, dict) for name, x in entry.items()}
