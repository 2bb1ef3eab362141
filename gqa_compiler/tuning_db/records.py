"""One measurement as one line of JSON. Lines come from other people, so every field is checked."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from gqa_compiler.ir.workloads import Workload
from gqa_compiler.support.buckets import Bucket
from gqa_compiler.support.errors import GqaError

Knobs: TypeAlias = dict[str, int | str]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.,+-]{0,63}$")]  # safe in a file name
Seconds = Annotated[float, Field(ge=1e-9, le=1e6)]
STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Key:
    """What a search is for. Knobs mean nothing under another key."""

    target: Name
    arch: Name
    schedule_version: int
    spec: Workload
    bucket: Bucket


@with_config(STRICT)
@dataclass(frozen=True)
class Record:
    """A winner was timed again after the search. Only winners are compiled."""

    format: Literal[1]
    key: Key
    kind: Literal["winner", "trial", "failure"]
    trial: Annotated[int, Field(ge=0)]  # its place in the search; for a winner, the search's length
    knobs: Knobs
    device: str
    method: str  # for a failure, what went wrong
    seconds: Seconds | None = None
    default_seconds: Seconds | None = None  # timed in turns with the knobs

    def __post_init__(self) -> None:
        if self.kind != "failure" and None in (self.seconds, self.default_seconds):
            raise ValueError(f"a {self.kind} needs seconds and default_seconds")
        object.__setattr__(self, "knobs", dict(sorted(self.knobs.items())))

    @property
    def gain(self) -> float:
        """Unlike a time, this compares across machines and across a day's changing load."""
        return self.default_seconds / self.seconds if self.default_seconds and self.seconds else 0

    @property
    def line(self) -> bytes:
        return _RECORD.dump_json(self, exclude_defaults=True)

    @property
    def id(self) -> str:
        return hashlib.sha256(self.line).hexdigest()[:12]

    @staticmethod
    def parse(line: bytes) -> Record:
        try:
            return _RECORD.validate_json(line)
        except ValidationError as error:
            raise GqaError(first_fault(error)) from error


_RECORD = TypeAdapter(Record)


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    if fault["loc"] == ("format",) and fault["type"] != "missing":
        return (
            f"it has format version {fault['input']!r:.20}, but this release reads version 1. "
            "Upgrade gqa_compiler"
        )
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))


def best_first(record: Record) -> tuple[float, bytes]:
    return -record.gain, record.line
