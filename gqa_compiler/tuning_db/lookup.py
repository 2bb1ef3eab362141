"""Chooses each bucket's knobs: the user's records, the shipped ones, the nearest, the default."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources

from gqa_compiler.artifact.manifest import BucketInfo
from gqa_compiler.ir.workloads import distance
from gqa_compiler.support.errors import GqaWarning
from gqa_compiler.tuning_db.database import Contents, Database, StoredRecord
from gqa_compiler.tuning_db.records import best_first
from gqa_compiler.tuning_db.space import Space, Task
from gqa_compiler.tuning_db.stores import Location


def shipped_database() -> Database:
    return Database(str(resources.files("gqa_compiler.tuning_logs")))


class RecordLookup:
    def __init__(self, locations: Sequence[Location] = (), *, shipped: bool = True) -> None:
        # Named by position: an artifact must not depend on a path, or hold a URL's password.
        databases = {f"database {i}": Database(place) for i, place in enumerate(locations, 1)}
        if shipped:
            databases["shipped"] = shipped_database()
        self._winners = {source: _winners(db.read()) for source, db in databases.items()}

    def put_first(self, source: str, contents: Contents) -> None:
        self._winners = {source: _winners(contents)} | self._winners

    def __call__(self, space: Space) -> list[BucketInfo]:
        self._warn_of_stale(space)
        schedule, tasks = [], space.tasks()
        for parent, default in space.defaults:
            parts = [self.find(task) for task in tasks if task.parent == parent]
            while parts and parts[-1].record is None:
                parts.pop()
            schedule += parts
            if not parts or replace(parts[-1].bucket, name=parent.name) != parent:
                schedule.append(BucketInfo(parent, default, "default"))
        return schedule

    def find(self, task: Task) -> BucketInfo:
        key = task.key
        ranked: list[tuple[float, str, StoredRecord]] = []
        for source, entries in self._winners.items():
            for entry in entries:
                spec = entry.record.key.spec
                if entry.record.key == key:
                    ranked.append((0, source, entry))
                elif replace(entry.record.key, spec=key.spec) == key and (
                    apart := distance(key.spec, spec)
                ):
                    ranked.append((apart, f"nearest in {source}", entry))
        for apart, source, entry in sorted(ranked, key=lambda choice: choice[0]):
            if task.allows(entry.record.knobs):
                return BucketInfo(task.bucket, entry.record.knobs, source, entry.record.id)
            if not apart:
                _warn(f"{entry.place}: skipped a record whose knobs are outside the search space")
        return BucketInfo(task.bucket, task.default, "default")

    def _warn_of_stale(self, space: Space) -> None:
        """Only where the record would have been used, and none has taken its place."""
        mine = [
            entry
            for entries in self._winners.values()
            for entry in entries
            if (key := entry.record.key).spec == space.workload
            and (key.target, key.arch) == (space.target, space.arch)
        ]
        fresh = {e.record.key for e in mine if e.record.key.schedule_version == space.version}
        for entry in mine:
            key = entry.record.key
            if replace(key, schedule_version=space.version) not in fresh:
                _warn(
                    f"{entry.place}: skipped a stale record of schedule version "
                    f"{key.schedule_version}. `gqac tune` renews it for version {space.version}."
                )


def _winners(contents: Contents) -> list[StoredRecord]:
    winners = (entry for entry in contents.entries if entry.record.kind == "winner")
    return sorted(winners, key=lambda entry: best_first(entry.record))


def _warn(message: str) -> None:
    warnings.warn(message, GqaWarning, stacklevel=3)
