"""The weights: each distinct constant once, aligned, in shards that are named by their content."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import FileInfo

ALIGNMENT = 256
_UNLIMITED, _CHUNK_BYTES = 1 << 62, 1 << 20


@dataclass(frozen=True)
class Shard:
    """A range of the weights. A constant may continue in the next shard."""

    offset: int
    size: int
    sha256: str
    checksum: int  # the quick one that targets/native/glue/weights.c computes

    @property
    def name(self) -> str:
        return f"weights-{self.sha256[:16]}.bin"


class WeightsFile:
    def __init__(self, folder: Path, most_shard_bytes: int | None) -> None:
        self._folder, self._limit, self._size = folder, most_shard_bytes or _UNLIMITED, 0

    def add(self, pieces: Iterable[NDArray[Any]]) -> int:
        """Writes one constant, and returns its offset."""
        offset = self._size
        for piece in pieces:
            self._append(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
        self._append(memoryview(bytes(-self._size % ALIGNMENT)))
        return offset

    def finish(self) -> list[Shard]:
        """Gives the files their names."""
        shards = []
        for offset in range(0, self._size, self._limit):
            shards.append(_measured(self._unnamed(offset), offset))
            self._unnamed(offset).replace(self._folder / shards[-1].name)
        return shards

    def _unnamed(self, offset: int) -> Path:
        return self._folder / f"shard{offset // self._limit}"

    def _append(self, data: memoryview) -> None:
        while data:
            with self._unnamed(self._size).open("ab") as file:
                written = file.write(data[: self._limit - self._size % self._limit])
            self._size, data = self._size + written, data[written:]


def _measured(path: Path, offset: int) -> Shard:
    digest, checksum, size = hashlib.sha256(), 0, 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            factors = np.arange(size // 4 + 1, (size + len(chunk)) // 4, 2, dtype=np.uint64)
            checksum += int(np.frombuffer(chunk, "<u8") @ factors)
            size += len(chunk)
    return Shard(offset, size, digest.hexdigest(), checksum % 2**64)


def file_list(folder: Path, shards: Sequence[Shard]) -> dict[str, FileInfo]:
    """The manifest's `files`. The shards are not read again."""
    known = {shard.name: FileInfo(shard.size, shard.sha256) for shard in shards}
    return {p.name: known.get(p.name) or FileInfo.of(p) for p in sorted(folder.iterdir())}
