"""What `verify` and `bench` return. `dataclasses.asdict` turns either into JSON."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gqa_compiler.reference.compare import Difference
    from gqa_compiler.tools.timing import Timing

Progress = Callable[[str], None]


def phase(new: int, past: int) -> str:
    return "decode" if new == 1 else "chunk" if past else "prefill"


def describe_step(new: int, past: int) -> str:
    tokens = "1 token" if new == 1 else f"{new} tokens"
    return f"{phase(new, past)}, {tokens}" + (f" after {past}" if past else "")


@dataclass(frozen=True)
class Check:
    subject: str  # "files", "attention 0" or "model"
    case: str  # a file's name, or a step such as "decode, 1 token after 700"
    reference: str  # "checksum", "float64 oracle", "ONNX Runtime 1.32.0" or "ONNX reference"
    passed: bool
    error: float | None  # of the worst element; None for a file, or when it is not finite
    tolerance: float | None  # of that element
    detail: str  # which element that is, or what went wrong

    @staticmethod
    def of(subject: str, case: str, reference: str, found: Difference) -> Check:
        error = found.error if math.isfinite(found.error) else None
        detail = f"{found.output} {found.detail}"
        return Check(subject, case, reference, found.passed, error, found.tolerance, detail)

    @staticmethod
    def failure(subject: str, case: str, reference: str, detail: str) -> Check:
        return Check(subject, case, reference, False, None, None, detail)


@dataclass(frozen=True)
class VerifyReport:
    passed: bool
    checks: list[Check]
    notes: list[str]  # what was left out or done another way, and why


@dataclass(frozen=True)
class Measurement:
    subject: str  # "attention 0" or "model"
    bucket: str  # the schedule that serves the call; for the model, "prefill" or "decode"
    new_tokens: int
    past_tokens: int
    seconds: float  # the median of one call
    tokens_per_second: float
    ort_seconds: float | None  # None when ONNX Runtime did not run; the notes say why
    speedup: float | None

    @staticmethod
    def of(
        subject: str, bucket: str, new: int, past: int, ours: Timing, ort: Timing | None
    ) -> Measurement:
        seconds = ours.median
        rival = (ort.median, ort.median / seconds) if ort else (None, None)
        return Measurement(subject, bucket, new, past, seconds, new / seconds, *rival)


@dataclass(frozen=True)
class BenchReport:
    threads: int
    ort_version: str | None
    attention: list[Measurement]  # each kernel alone
    model: list[Measurement]  # end to end; empty unless it is a language model
    notes: list[str]
