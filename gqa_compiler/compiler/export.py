"""The last two phases: a lowered module becomes plans and weights, and then an artifact's files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tvm import IRModule

from gqa_compiler.artifact import companions
from gqa_compiler.artifact.manifest import AttentionInfo, Manifest
from gqa_compiler.artifact.weights_file import Shard, WeightsFile, file_list
from gqa_compiler.ir.module import info_of, kernels_of
from gqa_compiler.ir.plan import Plan, make_plans
from gqa_compiler.support.version import __version__
from gqa_compiler.targets.common.backend import Backend


@dataclass(frozen=True)
class Planned:
    module: IRModule
    plans: list[Plan]  # the model's, then one for each attention kernel
    shards: list[Shard]


def plan_memory(backend: Backend, folder: Path, module: IRModule) -> Planned:
    weights = WeightsFile(folder, backend.most_shard_bytes)
    return Planned(module, make_plans(module, weights), weights.finish())


def export(backend: Backend, folder: Path, planned: Planned) -> Manifest:
    info, kernels, plans = info_of(planned.module), kernels_of(planned.module), planned.plans
    facts, numbers = info.facts, {spec: i for i, spec in enumerate(info.attention, 1)}
    libraries = backend.export(plans, kernels, planned.shards, folder)
    if forms := {form: numbers[form.spec] for form in facts.ort_forms}:
        libraries.append(backend.export_for_ort(plans, kernels, forms, folder))
    if facts.files is not None:
        facts.files.copy_companions(folder)
    companions.write_record(folder)
    attention = [
        AttentionInfo(spec, nodes, backend.buckets(spec), plans[numbers[spec]].signature())
        for spec, nodes in info.attention.items()
    ]
    manifest = Manifest(
        __version__,
        backend.name,
        backend.arch,
        libraries[0].file,
        plans[0].signature(),
        attention,
        list(facts.rewrites),
        file_list(folder, planned.shards),
        backend.matmuls(),
        libraries=libraries,
        weights=[shard.name for shard in planned.shards],
        attention_only=facts.attention_only,
        rotary_switch=facts.rotary_switch,
        rotary_limit=facts.rotary_limit,
        variant=facts.files.variant if facts.files else None,
        precision=facts.files.precision if facts.files else None,
    )
    manifest.write(folder)
    return manifest
