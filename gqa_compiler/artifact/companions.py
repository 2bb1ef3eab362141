"""The tokenizer, chat template and settings that travel with an artifact. Users may edit them."""

from __future__ import annotations

from pathlib import Path

from gqa_compiler.errors import GqaError, file_errors

NAMES = (
    "chat_template.jinja",
    "genai_config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
MAX_BYTES = 256 << 20  # the largest tokenizers take about 35 MB


def read(folder: Path) -> dict[str, bytes]:
    """The content of each one that the folder has."""
    found = {}
    for path in (folder / name for name in NAMES if (folder / name).exists()):
        with file_errors(f"read {path}"):
            if path.stat().st_size > MAX_BYTES:
                raise GqaError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
            found[path.name] = path.read_bytes()
    return found
