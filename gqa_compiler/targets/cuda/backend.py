"""Chooses the GPU's kernels and builds the shared library."""

from __future__ import annotations

import platform
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from tvm.tirx import PrimFunc

from gqa_compiler.artifact.cache import ArtifactCache
from gqa_compiler.artifact.manifest import BucketInfo, LibraryInfo
from gqa_compiler.artifact.weights_file import Shard
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir import ops
from gqa_compiler.ir.plan import Plan
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.schedules.cuda import checked_inputs, spaces
from gqa_compiler.schedules.cuda.attention.defaults import Schedule
from gqa_compiler.schedules.cuda.attention.driver import attention
from gqa_compiler.schedules.cuda.machine import MACHINES, Machine
from gqa_compiler.schedules.cuda.products.defaults import product_schedule
from gqa_compiler.schedules.cuda.products.dequantize import PANEL
from gqa_compiler.schedules.cuda.products.driver import product
from gqa_compiler.schedules.cuda.products.experts import experts
from gqa_compiler.schedules.cuda.rms_norm import rms_norm
from gqa_compiler.schedules.gpu.checked_inputs import quantized_lookup
from gqa_compiler.schedules.gpu.launch import is_kernel
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.system import usable_cores
from gqa_compiler.targets.common.gpu_backend import GpuBackend
from gqa_compiler.targets.cuda.kernel_table import kernel_table
from gqa_compiler.targets.cuda.toolchain import GLUE, TARGET, Nvcc, kernel_source
from gqa_compiler.targets.native.processor import find_processor
from gqa_compiler.targets.native.program_source import program_source
from gqa_compiler.targets.native.toolchain import CCompiler, kernel_object
from gqa_compiler.tuning_db.space import Chooser, Space


def _find_machines(arch: str | None) -> list[Machine]:
    names = list(MACHINES) if arch is None else [name.strip() for name in arch.split(",")]
    if unknown := [name for name in names if name not in MACHINES]:
        raise GqaError(
            f"Unknown CUDA architecture {unknown[0]!r}. Use sm_90a for Hopper, sm_80 for every "
            "other GPU from Ampere on, or both."
        )
    return [machine for name, machine in MACHINES.items() if name in names]


def search_space(arch: str, workload: Workload) -> Space | None:
    """Of several architectures, the latest is tuned."""
    machine = _find_machines(arch)[-1]
    return spaces.space(workload, machine) if isinstance(workload, AttentionSpec) else None


class CudaBackend(GpuBackend):
    panel = 1  # each column of a matrix is contiguous
    quantized_panel = PANEL
    most_shard_bytes: int | None = None
    multiplies_halves = True  # on tensor cores

    def __init__(self, arch: str | None, choose: Chooser) -> None:
        super().__init__(TARGET)
        self._choose = choose
        self._machines = _find_machines(arch)
        self._cache = ArtifactCache()
        self._nvcc = Nvcc(self._cache)
        # Host functions only launch kernels, so they are built for any processor of the family.
        self._host = find_processor(platform.machine().replace("_", "-"))
        self._compiler = CCompiler(
            self._host, self._cache, GLUE, includes=[self._nvcc.include_folder]
        )
        self.arch = ",".join(machine.name for machine in self._machines)

    def _generate(self, op: ops.Op) -> list[PrimFunc]:
        match op:
            case AttentionSpec():
                return attention(op, {m: self._schedule(op, m) for m in self._machines})
            case ops.Linear() | ops.QuantizedLinear():
                return product(op, {m: product_schedule(op, m) for m in self._machines})
            case ops.Experts():
                return experts(op, self._machines)
            case ops.QuantizedLookup():
                return quantized_lookup(op)
            case ops.RmsNorm():
                return rms_norm(op)
            case ops.Lookup():
                return checked_inputs.lookup(op)
        raise AssertionError(f"{op} needs no kernel")

    def buckets(self, spec: AttentionSpec) -> list[BucketInfo]:
        return [
            replace(info, bucket=replace(info.bucket, name=f"{machine.name} {info.bucket.name}"))
            for machine in self._machines
            for info in self._choose(spaces.space(spec, machine))
        ]

    def _schedule(self, spec: AttentionSpec, machine: Machine) -> Schedule:
        chosen = self._choose(spaces.space(spec, machine))
        return [(info.bucket, spaces.KNOBS.as_object(info.knobs)) for info in chosen]

    def export(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        shards: Sequence[Shard],
        folder: Path,
    ) -> list[LibraryInfo]:
        functions = dict(sorted({**kernels, **self._generic_kernels}.items()))
        on_device = {name: function for name, function in functions.items() if is_kernel(function)}
        table = kernel_table(on_device, self._machines, self._images(on_device))
        build = partial(kernel_object, processor=self._host, cache=self._cache)
        jobs = [
            partial(build, function) for function in functions.values() if not is_kernel(function)
        ]
        jobs.append(partial(self._compiler.compile, "kernels.c", table.encode()))
        shutil.copyfile(GLUE / "gqa_cuda.h", folder / "gqa_cuda.h")
        return [self._compiler.write_library(program_source(plans, shards), jobs, folder)]

    def _images(self, kernels: Mapping[str, PrimFunc]) -> dict[tuple[str, Machine], bytes]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            builds = {
                (name, machine): pool.submit(self._nvcc.fat_binary, source, machine)
                for name, kernel in kernels.items()
                for source in [kernel_source(kernel)]
                for machine in self._machines
                if kernel.attrs.get("machine", machine.name) == machine.name
            }
        return {key: build.result() for key, build in builds.items()}
