"""Reads a manifest of format 1 as one of format 2. The artifact's files stay as they are."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

_ROLES = {"libgqa_model.so": "model", "libgqa_ort.so": "ort"}
_ELF_MACHINE, _ARM = slice(18, 20), (183).to_bytes(2, "little")


def from_format_1(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    if content.get("target") == "webgpu":
        libraries = [{"file": "plan.json", "role": "model"}]
    else:
        files = content.get("files")
        libraries = [
            {"file": name, "role": role, "os": "linux", "family": _family(folder / name)}
            for name, role in _ROLES.items()
            if isinstance(files, dict) and name in files
        ]
    return content | {"libraries": libraries, "weights": ["weights.bin"]}


def _family(library: Path) -> str:
    """Format 1 left it out. A missing or damaged library is reported when it is loaded."""
    with suppress(OSError), library.open("rb") as file:
        if file.read(_ELF_MACHINE.stop)[_ELF_MACHINE] == _ARM:
            return "aarch64"
    return "x86_64"
