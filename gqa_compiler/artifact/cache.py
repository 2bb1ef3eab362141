"""Built code, addressed by everything that went into it. Losing the cache only costs time."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gqa_compiler.model_files.exports import ExportCache
from gqa_compiler.support.cache_home import cache_home
from gqa_compiler.support.errors import file_errors

MAX_BYTES = 1 << 30
# An entry, or one that is being written. Nothing else in the folder is ever removed.
_OURS = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class CacheInfo:
    folder: str
    entries: int
    bytes: int
    max_bytes: int
    exports: int  # of checkpoints, which are counted apart
    export_bytes: int


class ArtifactCache:
    """Any number of threads and processes may share one folder."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._home = cache_home()
        self._folder = self._home / "built"
        self._max_bytes = max_bytes
        self._grew = False

    def get(self, inputs: Sequence[str], build: Callable[[], bytes]) -> bytes:
        """What `build` returns. `inputs` must hold everything that its result depends on."""
        key = hashlib.sha256(json.dumps(list(inputs)).encode()).hexdigest()
        content = self._read(key)
        if content is None:
            content = build()
            with suppress(OSError):  # a read-only or full disk must not stop a compile
                self._publish(key, content)
        return content

    def trim(self) -> None:
        """Call after a series of builds. Drops the entries that were used longest ago."""
        if not self._grew:
            return
        with suppress(OSError):
            kept = 0
            for path, status in sorted(self._entries(), key=lambda entry: -entry[1].st_mtime_ns):
                kept += status.st_size
                if kept > self._max_bytes:
                    path.unlink(missing_ok=True)

    def info(self) -> CacheInfo:
        with file_errors(f"read the cache {self._home}"):
            sizes = [status.st_size for _, status in self._entries()]
            exports = ExportCache().sizes()
        return CacheInfo(
            str(self._home), len(sizes), sum(sizes), self._max_bytes, len(exports), sum(exports)
        )

    def clear(self) -> CacheInfo:
        """Returns what the cache held."""
        held = self.info()
        with file_errors(f"clear the cache {self._home}"):
            for path, _ in self._entries():
                path.unlink(missing_ok=True)
            ExportCache().trim(0)
        return held

    def _read(self, key: str) -> bytes | None:
        try:
            stored = (self._folder / key).read_bytes()
        except OSError:
            return None
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(self._folder / key)
        return content

    def _publish(self, key: str, content: bytes) -> None:
        # Private, because what is in it ends up in libraries that the user runs.
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        handle, aside = tempfile.mkstemp(".partial", f"{key}.", self._folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, content) + content)
            Path(aside).replace(self._folder / key)
        finally:
            Path(aside).unlink(missing_ok=True)
        self._grew = True

    def _entries(self) -> list[tuple[Path, os.stat_result]]:
        entries = []
        for path in self._folder.iterdir() if self._folder.exists() else []:
            if _OURS.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another process removed it
                    entries.append((path, path.stat()))
        return entries


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
