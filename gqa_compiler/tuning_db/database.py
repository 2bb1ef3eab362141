"""A set of records in text files. Adding to it is a union, so the order of writers never shows."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from gqa_compiler.ir.workloads import label
from gqa_compiler.support.errors import GqaError, GqaWarning
from gqa_compiler.tuning_db.records import Record
from gqa_compiler.tuning_db.stores import Location, is_records_file, lines_of, open_store

_WARNINGS_PER_READ = 20


@dataclass(frozen=True)
class StoredRecord:
    place: str  # file and line
    file: str
    text: bytes
    record: Record


@dataclass(frozen=True)
class Contents:
    entries: list[StoredRecord]
    damaged: list[str]  # file, line and cause

    @property
    def records(self) -> list[Record]:
        """Each one once."""
        return list({entry.record.line: entry.record for entry in self.entries}.values())


class Database:
    def __init__(self, location: Location) -> None:
        self._store = open_store(location)
        self.name = self._store.name

    def create(self) -> None:
        """Refuses a file of other JSON lines, because writing sorts them and drops repeats."""
        self._store.create()
        if is_records_file(self.name):
            contents = self._contents(self._store.read() or {})
            if contents.damaged and not contents.entries:
                raise GqaError(f"{self.name} holds other lines and no record. Choose another name.")

    def read(self, *, missing_ok: bool = False) -> Contents:
        """Warns of damaged lines, and goes on without them."""
        files = self._store.read()
        if files is None and not missing_ok:
            raise GqaError(f"The database {self.name} does not exist.")
        contents = self._contents(files or {})
        for message in contents.damaged[:_WARNINGS_PER_READ]:
            warnings.warn(message, GqaWarning, stacklevel=2)
        if (more := len(contents.damaged) - _WARNINGS_PER_READ) > 0:
            warnings.warn(f"{self.name}: skipped {more} more lines", GqaWarning, stacklevel=2)
        return contents

    def _contents(self, files: dict[str, bytes]) -> Contents:
        entries, damaged = [], []
        for file, content in files.items():
            path = self.name if self.name.endswith(file) else f"{self.name.rstrip('/')}/{file}"
            for number, text in enumerate(lines_of(content), 1):
                try:
                    if text:
                        entries.append(
                            StoredRecord(f"{path}:{number}", file, text, Record.parse(text))
                        )
                except GqaError as error:
                    damaged.append(f"{path}:{number}: skipped a damaged line: {error}")
        return Contents(entries, damaged)

    def add(self, records: Iterable[Record]) -> None:
        by_stem = defaultdict(set)
        for record in records:
            key = record.key
            by_stem[f"{key.target}-{key.arch}-{label(key.spec)}"].add(record.line)
        self._store.update({stem: lines.union for stem, lines in by_stem.items()})

    def remove(self, entries: Iterable[StoredRecord]) -> None:
        by_stem = defaultdict(set)
        for entry in entries:
            by_stem[self._store.stem_of(entry.file)].add(entry.text)
        self._store.update({stem: partial(_without, lines) for stem, lines in by_stem.items()})


def _without(removed: set[bytes], lines: set[bytes]) -> set[bytes]:
    return lines - removed
