"""Chooses the CPU's kernels and builds the shared library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tvm.ir import Var
from tvm.tirx import PrimFunc

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.artifact.manifest import BucketInfo, LibraryInfo
from gqa_compiler.artifact.weights_file import Shard
from gqa_compiler.attention.node_form import NodeForm
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir import ops
from gqa_compiler.ir.plan import Plan
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.schedules.cpu import checked_inputs, spaces
from gqa_compiler.schedules.cpu.attention.cache_update import AppendKnobs
from gqa_compiler.schedules.cpu.attention.driver import attention
from gqa_compiler.schedules.cpu.experts import experts
from gqa_compiler.schedules.cpu.generic import generic_kernel
from gqa_compiler.schedules.cpu.linear import linear, panel_width
from gqa_compiler.schedules.cpu.linear_buckets import by_rows
from gqa_compiler.schedules.cpu.quantized_linear import quantized_linear
from gqa_compiler.schedules.cpu.rms_norm import rms_norm
from gqa_compiler.support.buckets import Bucket
from gqa_compiler.targets.cpu.ort.node_source import node_source
from gqa_compiler.targets.native.features import feature_source
from gqa_compiler.targets.native.processor import find_processor
from gqa_compiler.targets.native.program_source import program_source
from gqa_compiler.targets.native.toolchain import CCompiler, kernel_object
from gqa_compiler.tuning_db.space import Chooser, Space

GLUE = Path(__file__).with_name("glue")


def search_space(arch: str, workload: Workload) -> Space:
    return spaces.space(workload, arch, find_processor(arch).machine)


class CpuBackend:
    most_shard_bytes: int | None = None
    multiplies_halves = False

    def __init__(self, arch: str | None, choose: Chooser) -> None:
        self._choose = choose
        self._processor = find_processor(arch)
        self._machine = self._processor.machine
        self._cache = ArtifactCache()
        self._compiler = CCompiler(self._processor, self._cache, GLUE)
        self._kernels: dict[ops.Op, list[PrimFunc]] = {}
        self.arch = arch or self._processor.name
        self.panel = self.quantized_panel = panel_width(self._machine)

    def kernel(self, op: ops.Op) -> list[PrimFunc]:
        if op not in self._kernels:
            self._kernels[op] = self._generate(op)
        return self._kernels[op]

    def _generate(self, op: ops.Op) -> list[PrimFunc]:
        machine = self._machine
        match op:
            case AttentionSpec():
                return attention(op, machine, self._schedule(op), AppendKnobs())
            case ops.Linear():
                schedule = self._schedule(op.matmul)
                kernels = {knobs: linear(op, machine, knobs) for knobs in {k for _, k in schedule}}
                return by_rows([(bucket, kernels[knobs]) for bucket, knobs in schedule])
            case ops.QuantizedLinear():
                return [quantized_linear(op, machine)]
            case ops.QuantizedLookup():
                return [checked_inputs.quantized_lookup(op)]
            case ops.Experts():
                return experts(op, machine, self.kernel(op.up), self.kernel(op.down))
            case ops.RmsNorm():
                return [rms_norm(op, machine)]
            case ops.Lookup():
                return [checked_inputs.lookup(op)]
            case ops.CheckIndices():
                return [checked_inputs.check_indices(op)]
            case ops.CheckPadding():
                return [checked_inputs.check_padding(op)]
        raise AssertionError(f"{op} needs no kernel")

    def generic_kernel(self, function: PrimFunc, inputs: int, sizes: Sequence[Var]) -> PrimFunc:
        return generic_kernel(function, inputs, sizes)

    def buckets(self, spec: Workload) -> list[BucketInfo]:
        return self._choose(spaces.space(spec, self.arch, self._machine))

    def _schedule(self, workload: Workload) -> list[tuple[Bucket, Any]]:
        return [
            (info.bucket, spaces.KNOBS.as_object(info.knobs)) for info in self.buckets(workload)
        ]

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
