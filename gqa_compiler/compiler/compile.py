"""From an ONNX model to an artifact folder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from gqa_compiler.artifact import companions
from gqa_compiler.artifact.manifest import AttentionInfo, Manifest, TensorInfo
from gqa_compiler.artifact.staging import staged
from gqa_compiler.artifact.weights_file import WeightsFile, file_list
from gqa_compiler.attention.node_form import as_ort_may_pass
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.compiler import pipeline
from gqa_compiler.frontend.attention_only import names_by_spec, read_attention_nodes
from gqa_compiler.frontend.conversion.declarations import declared
from gqa_compiler.frontend.importer import import_model
from gqa_compiler.frontend.loader.source import ModelLike, load_model
from gqa_compiler.frontend.rewrites.pipeline import rewrite_for_compiler
from gqa_compiler.frontend.rotary_switch import rotary_limit, rotary_switch
from gqa_compiler.ir.plan import make_plan
from gqa_compiler.ir.program import Program
from gqa_compiler.ir.weights import WeightTable
from gqa_compiler.support.errors import Problem, UnsupportedModelError, file_errors
from gqa_compiler.support.version import __version__
from gqa_compiler.targets.common.backend import OrtBackend
from gqa_compiler.targets.registry import make_backend
from gqa_compiler.tuning_db.lookup import Lookup
from gqa_compiler.tuning_db.stores import Location


@dataclass(frozen=True)
class Analysis:
    attention: dict[AttentionSpec, list[str]]  # node names
    operators: dict[str, int]  # in the file, before any rewrite
    rewrites: list[str]
    problems: list[Problem]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def analyze(model: ModelLike) -> Analysis:
    """What `compile` would find, without generating code."""
    graph_model = load_model(model).model
    graph = graph_model.graph
    operators = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in graph)
    rewrites = rewrite_for_compiler(graph_model)
    imported = import_model(graph_model, WeightTable())
    inputs, outputs = (
        [
            declared(v, v.dtype.numpy().name if v.dtype else "unknown")
            for v in values
            if v.const_value is None
        ]
        for values in (graph.inputs, graph.outputs)
    )
    return Analysis(
        imported.attention, dict(operators), rewrites, imported.problems, inputs, outputs
    )


def compile(
    model: ModelLike,
    output: str | os.PathLike[str],
    target: str = "cpu",
    *,
    arch: str | None = None,
    db: Location | Sequence[Location] = (),
    shipped_records: bool = True,
    attention_only: bool = False,
    dump_ir: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Manifest:
    """Compiles an .onnx file, a folder that holds one, or a ModelProto into the folder `output`.

    arch defaults to this machine's. dump_ir names a folder that gets the IR after each pass.
    db names databases of tuning records, as folders or fsspec URLs; the first one wins.
    attention_only compiles just the GroupQueryAttention nodes, for use inside another runtime.
    """
    report = progress or (lambda _: None)
    lookup = Lookup([db] if isinstance(db, str | os.PathLike) else db, shipped=shipped_records)
    backend = make_backend(target, arch, lookup)
    report("Reading the model")
    source = load_model(model)
    weights, switch = WeightTable(), rotary_switch(source.model.graph)
    limit = rotary_limit(source.model.graph)
    if attention_only:
        # Nothing is rewritten, because another runtime will run the graph as it is.
        found = read_attention_nodes(source.model)
        forms = as_ort_may_pass(found.values()) if isinstance(backend, OrtBackend) else []
        nodes, rewrites = {form.spec: list[str]() for form in forms} | names_by_spec(found), []
        main = _attention_program(next(iter(nodes)), weights)
    else:
        rewrites = rewrite_for_compiler(source.model)
        main, nodes = _import(source.model, weights)
    # Each attention kernel is also a program of its own, to be checked and timed alone.
    alone = [_attention_program(spec, weights) for spec in nodes]

    report("Generating kernels")
    with file_errors(f"write the IR to {dump_ir}"):
        dumps = None if dump_ir is None else Path(dump_ir)
        programs = [
            pipeline.lower(main, backend, dumps),
            *(pipeline.lower(p, backend) for p in alone),
        ]
    kernels = {name: kernel for program in programs for name, kernel in program.kernels.items()}

    with file_errors(f"write {output}"), staged(Path(output)) as folder:
        report("Packing weights")
        stored = WeightsFile(weights, folder, backend.most_shard_bytes)
        plans = [make_plan(program, stored) for program in programs]
        shards = stored.finish()
        report(f"Building {len(kernels)} kernels")
        libraries = backend.export(plans, kernels, shards, folder)
        if attention_only and isinstance(backend, OrtBackend):
            numbers = {form: 1 + list(nodes).index(form.spec) for form in forms}
            libraries.append(backend.export_for_ort(plans, kernels, numbers, folder))
        report("Writing the manifest")
        if source.files is not None:
            source.files.copy_companions(folder)
        attention = [
            AttentionInfo(spec, names, backend.buckets(spec), plan.signature())
            for (spec, names), plan in zip(nodes.items(), plans[1:], strict=True)
        ]
        companions.write_record(folder)
        manifest = Manifest(
            __version__,
            target,
            backend.arch,
            libraries[0].file,
            plans[0].signature(),
            attention,
            rewrites,
            file_list(folder, shards),
            lookup.matmuls(),
            libraries=libraries,
            weights=[shard.name for shard in shards],
            attention_only=attention_only,
            rotary_switch=switch,
            rotary_limit=limit,
        )
        manifest.write(folder)
    return manifest


def _import(
    model: ir.Model, weights: WeightTable
) -> tuple[Program, dict[AttentionSpec, list[str]]]:
    imported = import_model(model, weights)
    if imported.program is None:
        raise UnsupportedModelError(imported.problems)
    return imported.program, imported.attention


def _attention_program(spec: AttentionSpec, weights: WeightTable) -> Program:
    return _import(ir.from_proto(attention_model(spec)), weights)[0]
