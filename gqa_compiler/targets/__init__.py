"""Targets: each turns high-level calls into kernels, and a plan into an artifact's files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gqa_compiler.errors import GqaError
from gqa_compiler.targets.backend import Backend
from gqa_compiler.targets.cpu import backend as cpu
from gqa_compiler.targets.cuda import backend as cuda
from gqa_compiler.targets.webgpu import backend as webgpu
from gqa_compiler.tuning.space import Chooser, Space
from gqa_compiler.tuning.workloads import Workload


@dataclass(frozen=True)
class _Target:
    backend: Callable[[str | None, Chooser], Backend]
    # From an architecture. It needs no tools and no device; None leaves a workload untuned.
    space: Callable[[str, Workload], Space | None]


_TARGETS = {
    "cpu": _Target(cpu.CpuBackend, cpu.search_space),
    "cuda": _Target(cuda.CudaBackend, cuda.search_space),
    "webgpu": _Target(webgpu.WebGpuBackend, webgpu.search_space),
}


def make_backend(target: str, arch: str | None, choose: Chooser) -> Backend:
    return _find(target).backend(arch, choose)


def search_space(target: str, arch: str, workload: Workload) -> Space | None:
    return _find(target).space(arch, workload)


def _find(target: str) -> _Target:
    if target not in _TARGETS:
        raise GqaError(
            f"The target {target!r} is not supported. Choose from: {', '.join(_TARGETS)}."
        )
    return _TARGETS[target]
