"""The tokenizer, chat template and settings that travel with an artifact. Users may edit them."""

from __future__ import annotations

from pathlib import Path

from gqa_compiler.model_files import COMPANION_FILES
from gqa_compiler.settings_files import read_bytes


def read(folder: Path) -> dict[str, bytes]:
    """The content of each one that the folder has."""
    return {name: read_bytes(folder / name) for name in COMPANION_FILES if (folder / name).exists()}
