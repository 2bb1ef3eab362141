"""Reads the text and JSON files that generation depends on."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from gqa_compiler.errors import GqaError, file_errors, refuse_lfs_pointer

MAX_BYTES = 256 << 20  # the largest tokenizers take about 35 MB


def read_text(path: Path) -> str:
    with file_errors(f"read {path}"):
        if path.stat().st_size > MAX_BYTES:
            raise GqaError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
        if path.is_file():  # a pipe can be read only once
            refuse_lfs_pointer(path)
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise GqaError(f"{path} is not UTF-8 text: {error}") from error


class JsonFile:
    """An optional file of settings. A missing one sets nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._content = json.loads(read_text(path)) if path.exists() else {}
        except (ValueError, RecursionError) as error:
            raise GqaError(f"{path} is not valid JSON: {error}") from error

    def get(self, key: str, *kinds: type) -> Any:
        """The value at a dotted key, which must be of one of `kinds`; None if it is not set."""
        value = self._content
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
