"""Chooses the CPU's kernels and builds the shared library."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.artifact.manifest import LibraryInfo
from gqa_compiler.ir.module import info_of, kernels_of
from gqa_compiler.ir.ops.operator import Panels
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.schedules.cpu import spaces
from gqa_compiler.schedules.cpu.generic import generic_kernel
from gqa_compiler.schedules.cpu.linear import panel_width
from gqa_compiler.targets.common.backend import Backend, Planned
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
    step_pool = "heads_first"
    generic_kernel = staticmethod(generic_kernel)

    def __init__(self, arch: str | None, choose: Chooser) -> None:
        super().__init__(choose)
        self._processor = find_processor(arch)
        self._cache = ArtifactCache()
        self._compiler = CCompiler(self._processor, self._cache, GLUE)
        self.arch, self.machines = arch or self._processor.name, [self._processor.machine]
        self.panels = Panels(*[panel_width(self._processor.machine)] * 2)
        self.storage_dtypes = ["bfloat16", *["float16"] * self._processor.converts_float16]

    @staticmethod
    def spaces(arch: str, workload: Workload) -> list[Space]:
        return [spaces.space(workload, arch, find_processor(arch).machine)]

    def export(self, planned: Planned, folder: Path) -> list[LibraryInfo]:
        plans, kernels, info = planned.plans, kernels_of(planned.module), info_of(planned.module)
        build = partial(kernel_object, processor=self._processor, cache=self._cache)
        jobs = [partial(build, kernels[name]) for name in sorted(kernels)]
        features = feature_source(self._processor.features)
        programs = program_source(plans, planned.shards) + features
        libraries = [self._compiler.write_library(programs, jobs, folder)]
        if forms := info.facts.ort_forms:
            assert not any(plan.slots for plan in plans), "ort/compute.c provides no workspace"
            numbers = {form: list(info.attention).index(form.spec) + 1 for form in forms}
            programs = program_source(plans, []) + features + node_source(numbers)
            compiler = CCompiler(self._processor, self._cache, GLUE, GLUE.with_name("ort"))
            libraries.append(compiler.write_library(programs, jobs, folder, "ort"))
        return libraries
