"""Runs the pipeline as far as the import, to tell what a compile would meet."""

from __future__ import annotations

from collections import Counter

from gqa_compiler.compiler import pipeline
from gqa_compiler.compiler.phase import PhaseRunner
from gqa_compiler.compiler.report import AttentionGroup, ModelReport
from gqa_compiler.frontend.conversion.declarations import declared
from gqa_compiler.frontend.importer import ImportFailedError
from gqa_compiler.ir.module import info_of
from gqa_compiler.ir.onnx_nodes import operator
from gqa_compiler.model_files.obtain import ModelLike


def analyze(model: ModelLike) -> ModelReport:
    source = PhaseRunner()([pipeline.LOAD, pipeline.ASSEMBLE], model)
    graph = source.model.graph
    operators = Counter(map(operator, graph))
    rewritten = PhaseRunner()(pipeline.REWRITES, source)
    rewrites = rewritten.rewriting.report()
    try:
        info = info_of(pipeline.IMPORT.run(rewritten))
        attention, problems, no_step = info.attention, [], info.facts.no_step
    except ImportFailedError as error:
        attention, problems, no_step = error.attention, list(error.problems), None
    inputs, outputs = (
        [
            declared(v, v.dtype.numpy().name if v.dtype else "unknown")
            for v in values
            if v.const_value is None
        ]
        for values in (graph.inputs, graph.outputs)
    )
    groups = [AttentionGroup(spec, nodes) for spec, nodes in attention.items()]
    return ModelReport(
        not problems, inputs, outputs, dict(operators), groups, rewrites, problems, no_step
    )
