"""Targets: each turns high-level calls into kernels, and a plan into an artifact's files."""

from __future__ import annotations

from gqa_compiler.errors import GqaError
from gqa_compiler.targets.backend import Backend
from gqa_compiler.targets.cpu.backend import CpuBackend

_BACKENDS = {"cpu": CpuBackend}


def make_backend(target: str, arch: str | None) -> Backend:
    if target not in _BACKENDS:
        raise GqaError(
            f"The target {target!r} is not supported. Choose from: {', '.join(_BACKENDS)}."
        )
    return _BACKENDS[target](arch)
