"""Writes an artifact aside and then moves it into place, so a failure leaves the old one whole."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gqa_compiler.artifact.manifest import FILE_NAME, PRODUCER, FileInfo
from gqa_compiler.errors import GqaError

_EDITABLE = (".jinja", ".json")


def own_files(folder: Path) -> set[str]:
    """The files that an earlier compile, of any version, wrote there, and that nobody edited."""
    try:
        content = json.loads((folder / FILE_NAME).read_bytes())
        if content["producer"] != PRODUCER:
            return set()
        listed = content["files"].items()
        return {FILE_NAME} | {n for n, info in listed if not _is_edited(folder / n, info["sha256"])}
    except (FileNotFoundError, AttributeError, ValueError, TypeError, KeyError):
        return set()


def _is_edited(path: Path, checksum: str) -> bool:
    """A changed binary is damage, but a changed chat template is someone's work."""
    return path.suffix in _EDITABLE and path.is_file() and FileInfo.of(path).sha256 != checksum


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder whose files then replace the artifact. Other files are kept."""
    folder = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise GqaError(f"{folder} is a file, not a folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    home = folder if folder.exists() else folder.parent
    with tempfile.TemporaryDirectory(prefix=".gqac-", dir=home) as temporary:
        stage = Path(temporary, "new")
        stage.mkdir()
        yield stage
        if folder.exists():
            _replace_files(stage, folder)
        else:
            stage.rename(folder)


def _replace_files(stage: Path, folder: Path) -> None:
    ours, new = own_files(folder), {path.name for path in stage.iterdir()}
    if clashes := [name for name in sorted(new - ours) if os.path.lexists(folder / name)]:
        raise GqaError(
            f"{folder} holds files that were edited or are not from an earlier compile, and would "
            f"be overwritten: {', '.join(clashes)}. Move them, or choose another folder."
        )
    with ExitStack() as old_files:
        # While they are open, a rename need not free their blocks, so the swap takes an instant.
        for name in ours & new:
            if (folder / name).is_file():
                old_files.enter_context((folder / name).open("rb"))
        for name in sorted(new, key=lambda name: (name == FILE_NAME, name)):
            (stage / name).replace(folder / name)
    for name in ours - new:
        (folder / Path(name).name).unlink(missing_ok=True)
