"""What `verify` returns. `dataclasses.asdict` turns it into JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gqa_compiler.reference.compare import Difference


@dataclass(frozen=True)
class Check:
    subject: str  # "files", "attention 0", "step" or "model"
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
