"""Chooses the CPU's kernels and builds the shared library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from tvm.ir import Var
from tvm.tirx import PrimFunc

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.artifact.manifest import LibraryInfo
from gqa_compiler.artifact.weights_file import Shard
from gqa_compiler.attention.node_form import NodeForm
from gqa_compiler.ir.ops.operator import Panels
from gqa_compiler.ir.plan import Plan
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.schedules.cpu import spaces
from gqa_compiler.schedules.cpu.generic import generic_kernel
from gqa_compiler.schedules.cpu.linear import panel_width
from gqa_compiler.targets.common.backend import Backend
from gqa_compiler.targets.cpu.ort.node_source import node_source
from gqa_compiler.targets.native.features import feature_source
from gqa_compiler.targets.native.processor import find_processor
from gqa_compiler.targets.native.program_source import program_source
from gqa_compiler.targets.native.toolchain import CCompiler, kernel_object
from gqa_compiler.tuning_db.space import Chooser, Space

GLUE = Path(__file__).with_name("glue")


class CpuBackend(Backend):
    name, kernel_packages, knobs = "cpu", ("cpu",), spaces.KNOBS
    serves_ort = True

    def __init__(self, arch: str | None, choose: Chooser) -> None:
        super().__init__(choose)
        self._processor = find_processor(arch)
        self._cache = ArtifactCache()
        self._compiler = CCompiler(self._processor, self._cache, GLUE)
        self.arch, self.machines = arch or self._processor.name, [self._processor.machine]
        self.panels = Panels(*[panel_width(self._processor.machine)] * 2)

    @staticmethod
    def spaces(arch: str, workload: Workload) -> list[Space]:
        return [spaces.space(workload, arch, find_processor(arch).machine)]

    def generic_kernel(
        self, function: PrimFunc, inputs: int, sizes: Sequence[Var]
    ) -> list[PrimFunc]:
        return [generic_kernel(function, inputs, sizes)]

    def export(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        shards: Sequence[Shard],
        folder: Path,
    ) -> list[LibraryInfo]:
        programs, jobs = self._parts(plans, kernels, shards)
        return [self._compiler.write_library(programs, jobs, folder)]

    def export_for_ort(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        nodes: Mapping[NodeForm, int],
        folder: Path,
    ) -> LibraryInfo:
        assert not any(plan.slots for plan in plans), "ort/compute.c provides no workspace"
        programs, jobs = self._parts(plans, kernels, [])
        compiler = CCompiler(self._processor, self._cache, GLUE, GLUE.with_name("ort"))
        return compiler.write_library(programs + node_source(nodes), jobs, folder, "ort")

    def _parts(
        self, plans: Sequence[Plan], kernels: Mapping[str, PrimFunc], shards: Sequence[Shard]
    ) -> tuple[str, list[Callable[[], bytes]]]:
        """The generated C, and a job that builds each kernel."""
        programs = program_source(plans, shards) + feature_source(self._processor.features)
        build = partial(kernel_object, processor=self._processor, cache=self._cache)
        return programs, [partial(build, kernels[name]) for name in sorted(kernels)]
