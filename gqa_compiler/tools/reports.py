"""What `verify` and `bench` return. `dataclasses.asdict` turns either into JSON."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Check:
    subject: str  # "files", "attention 0" or "model"
    case: str  # a file's name, or a step such as "decode, 1 new token after 700"
    reference: str  # "checksum", "float64 oracle", "ONNX Runtime 1.32.0" or "ONNX reference"
    passed: bool
    error: float | None  # of the worst element; None for a file, or when it is not finite
    tolerance: float | None  # of that element
    detail: str  # which element that is, or what went wrong


@dataclass(frozen=True)
class VerifyReport:
    passed: bool
    checks: list[Check]
    notes: list[str]  # what was left out or done another way, and why


@dataclass(frozen=True)
class Measurement:
    subject: str  # "attention 0" or "model"
    bucket: str  # "prefill", "chunk" or "decode"
    new_tokens: int
    past_tokens: int
    seconds: float  # the median of one call
    tokens_per_second: float
    ort_seconds: float | None  # None when ONNX Runtime did not run; the notes say why
    speedup: float | None


@dataclass(frozen=True)
class BenchReport:
    threads: int
    ort_version: str | None
    attention: list[Measurement]  # each kernel alone
    model: list[Measurement]  # end to end; empty unless it is a language model
    notes: list[str]
