"""Keeps the latest ONNX exports of checkpoints, so that each command need not export again."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gqa_compiler.support.cache_home import cache_home
from gqa_compiler.support.errors import file_errors

MOST_EXPORTS = 3
_OURS = re.compile(r"[0-9a-f]{64}")


class ExportCache:
    def __init__(self) -> None:
        self._folder = cache_home() / "exports"

    def get(
        self,
        sources: Mapping[str, Path],
        options: Sequence[str],
        build: Callable[[Path, Path], None],
    ) -> Path:
        """The folder that `build` fills. Its second argument is an empty one to work in."""
        with file_errors(f"export to {self._folder} (GQAC_CACHE_DIR moves it)"):
            stamps = [
                (name, str(path), status.st_size, status.st_mtime_ns)
                for name, path in sources.items()
                for status in [path.stat()]
            ]
            key = hashlib.sha256(json.dumps([stamps, options]).encode()).hexdigest()
            if not (entry := self._folder / key).exists():
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                with FileLock(self._folder / "lock"):
                    if not entry.exists():
                        self._add(entry, build)
            with suppress(OSError):
                entry.touch()
        return entry

    def entries(self) -> list[Path]:
        """The most recently used first."""
        paths = [path for path in self._folder.glob("*") if _OURS.fullmatch(path.name)]
        return sorted(paths, key=lambda path: -path.stat().st_mtime_ns)

    def sizes(self) -> list[int]:
        return [sum(file.stat().st_size for file in entry.iterdir()) for entry in self.entries()]

    def trim(self, kept: int) -> None:
        for entry in self.entries()[kept:]:
            # Renamed first, so that no half of an export ever stands under its key.
            shutil.rmtree(entry.rename(entry.with_suffix(".removed")))

    def _add(self, entry: Path, build: Callable[[Path, Path], None]) -> None:
        work = self._folder / "partial"
        shutil.rmtree(work, ignore_errors=True)  # what a killed process left
        try:
            for name in ("output", "scratch"):
                (work / name).mkdir(parents=True)
            build(work / "output", work / "scratch")
            self.trim(MOST_EXPORTS - 1)
            (work / "output").rename(entry)
        finally:
            shutil.rmtree(work, ignore_errors=True)
