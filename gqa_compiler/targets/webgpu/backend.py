"""Chooses the kernels for WebGPU, and writes the modules and their plan."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from tvm.target import Target
from tvm.tirx import PrimFunc

from gqa_compiler.artifact.manifest import BucketInfo, LibraryInfo
from gqa_compiler.artifact.weights_file import Shard
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir import ops
from gqa_compiler.ir.plan import Plan
from gqa_compiler.ir.workloads import Workload
from gqa_compiler.schedules.webgpu import spaces
from gqa_compiler.schedules.webgpu.attention.driver import attention
from gqa_compiler.schedules.webgpu.lookup import lookup
from gqa_compiler.schedules.webgpu.products import defaults as product_defaults
from gqa_compiler.schedules.webgpu.products.driver import product
from gqa_compiler.schedules.webgpu.products.experts import experts
from gqa_compiler.schedules.webgpu.products.matrix import PANEL
from gqa_compiler.schedules.webgpu.rms_norm import rms_norm
from gqa_compiler.support.errors import GqaError
from gqa_compiler.targets.common.gpu_backend import GpuBackend
from gqa_compiler.targets.webgpu.dispatch_plan import ProgramTracer, weight_offsets
from gqa_compiler.targets.webgpu.host_files import host_files
from gqa_compiler.targets.webgpu.shader_set import ShaderSet
from gqa_compiler.tuning_db.space import Chooser, Space

PLAN_FILE = "plan.json"
ARCHS = ("any", "nvidia", "h100", "amd", "apple", "intel", "qualcomm", "arm")


def _find_arch(arch: str | None) -> str:
    if arch not in (None, *ARCHS):
        raise GqaError(
            f"The WebGPU target has no architecture {arch!r}. Leave it out, or name the GPU "
            f"whose tuning records to use: {', '.join(ARCHS[1:])}."
        )
    return arch or ARCHS[0]


def search_space(arch: str, workload: Workload) -> Space | None:
    arch = _find_arch(arch)
    return spaces.space(workload, arch) if isinstance(workload, AttentionSpec) else None


class WebGpuBackend(GpuBackend):
    """Every artifact runs on every GPU. The architecture only says whose tuning records count."""

    panel = quantized_panel = PANEL
    most_shard_bytes: int | None = 25 << 20  # what static hosts take, and a browser can check
    multiplies_halves = False

    def __init__(self, arch: str | None, choose: Chooser) -> None:
        super().__init__(Target("webgpu"))
        self.arch, self._choose = _find_arch(arch), choose

    def _generate(self, op: ops.Op) -> list[PrimFunc]:
        match op:
            case AttentionSpec():
                chosen = [(x.bucket, spaces.KNOBS.as_object(x.knobs)) for x in self.buckets(op)]
                return attention(op, chosen)
            case ops.Product():
                return product(op, product_defaults.default_schedule(op))
            case ops.Experts():
                return experts(op)
            case ops.RmsNorm():
                return rms_norm(op)
            case ops.Lookup() | ops.QuantizedLookup():
                return lookup(op)
        raise AssertionError(f"{op} needs no kernel")

    def buckets(self, spec: AttentionSpec) -> list[BucketInfo]:
        return self._choose(spaces.space(spec, self.arch))

    def export(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        shards: Sequence[Shard],
        folder: Path,
    ) -> list[LibraryInfo]:
        functions = {**kernels, **self._generic_kernels}
        shaders = ShaderSet(functions)
        weight_bytes = sum(shard.size for shard in shards)
        offsets = sorted({offset for plan in plans for offset in weight_offsets(plan)})
        sizes = {start: end - start for start, end in pairwise([*offsets, weight_bytes])}
        programs = [ProgramTracer(plan, functions, shaders, sizes).traced() for plan in plans]
        content = {
            "weights": {"files": [shard.name for shard in shards], "size": weight_bytes},
            "shaders": shaders.entries,
            "faults": shaders.faults,
            "programs": programs,
        }
        texts = shaders.documented(programs) | host_files() | {PLAN_FILE: json.dumps(content)}
        for name, text in texts.items():
            (folder / name).write_text(text, "utf-8")
        return [LibraryInfo(PLAN_FILE, "model")]
