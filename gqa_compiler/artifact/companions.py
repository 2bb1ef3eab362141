"""The tokenizer, chat template and settings that travel with an artifact. Users may edit them.

So a checksum that differs from the manifest's proves no mix of builds. Each build also leaves a
record of its own files, under a name that no other build overwrites, and that tells an edit from
a file of another build.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from gqa_compiler.artifact.manifest import FileInfo, Manifest
from gqa_compiler.model_files.lookup import COMPANION_FILES
from gqa_compiler.model_files.settings import read_bytes
from gqa_compiler.support.errors import GqaError

RECORD_NAME = re.compile(r"build-[0-9a-f]{16}\.sha256")


def write_record(folder: Path) -> None:
    """Its name sorts first, so `cp` and `rsync` bring it before the files that it lists."""
    lines = (_line(name, FileInfo.of(folder / name).sha256) + b"\n" for name in _present(folder))
    if record := b"".join(lines):
        (folder / f"build-{hashlib.sha256(record).hexdigest()[:16]}.sha256").write_bytes(record)


def read(folder: Path) -> dict[str, bytes]:
    """The content of each one that the folder has."""
    return {name: read_bytes(folder / name) for name in _present(folder)}


def read_checked(folder: Path, manifest: Manifest) -> dict[str, bytes]:
    found = read(folder)
    for name, content in found.items():
        checksum, listed = hashlib.sha256(content).hexdigest(), manifest.files.get(name)
        if listed and listed.sha256 == checksum:
            continue
        if listed and not content:
            raise GqaError(f"{folder / name} is empty. Copy the whole artifact again.")
        for record in folder.glob("build-*.sha256"):
            if _line(name, checksum) in read_bytes(record).splitlines():
                raise GqaError(
                    f"{folder / name} is from another build than the model is. Copy the whole "
                    "artifact again, and delete the files that it lacks. To use this file all "
                    f"the same, delete {record.name}."
                )
    return found


def _present(folder: Path) -> list[str]:
    return [name for name in COMPANION_FILES if (folder / name).exists()]


def _line(name: str, checksum: str) -> bytes:
    return f"{checksum}  {name}".encode()
