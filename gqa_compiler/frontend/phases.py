"""The frontend's phases, as gqa_compiler/compiler/pipeline.py runs them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir
from tvm import IRModule

from gqa_compiler.artifact.manifest import WITH_DEFAULTS_FED
from gqa_compiler.attention.node_form import as_ort_may_pass
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.frontend.attention_nodes import names_by_spec, read_attention_nodes
from gqa_compiler.frontend.cache_branches import branch_problems, pasts_of
from gqa_compiler.frontend.decoder.proof import prove_decoder
from gqa_compiler.frontend.defaults import feedable_defaults, with_defaults_as_inputs
from gqa_compiler.frontend.importer import ImportFailedError, import_function
from gqa_compiler.frontend.loader.source import Source
from gqa_compiler.frontend.rewrites.driver import GraphRewrite, Rewriting
from gqa_compiler.frontend.rewrites.editing.rewriter import Goal
from gqa_compiler.frontend.rotary_switch import rotary_limit, rotary_switch
from gqa_compiler.ir.module import MAIN, ModelFacts, ModuleInfo, info_of, with_info
from gqa_compiler.support.errors import Unproven


@dataclass(frozen=True)
class Graph:
    """An ONNX model between loading and import."""

    rewriting: Rewriting
    facts: ModelFacts
    with_defaults_fed: Rewriting | None
    merged: ir.Model | None

    def rewritten(self, rewrite: GraphRewrite) -> Graph:
        if self.with_defaults_fed:
            self.with_defaults_fed.apply(rewrite)
        return replace(self, rewriting=self.rewriting.apply(rewrite))


def analyze_graph(source: Source) -> Graph:
    graph = source.model.graph
    facts = ModelFacts(source.files, (), rotary_switch(graph), rotary_limit(graph))
    goal, defaults = Goal(stock_runtime=False), feedable_defaults(source.model)
    pasts = pasts_of(source.merged) if source.merged else None
    facts = replace(facts, defaults=defaults, switched_pasts=pasts)
    fed = Rewriting(with_defaults_as_inputs(source.model, [*defaults]), goal) if defaults else None
    return Graph(Rewriting(source.model, goal), facts, fed, source.merged)


def import_graph(graph: Graph) -> IRModule:
    info = ModuleInfo(facts=replace(graph.facts, rewrites=graph.rewriting.report()))
    module = import_function(graph.rewriting.model, info.attached_to(IRModule()))
    if graph.merged and (problems := branch_problems(graph.merged)):
        raise ImportFailedError(problems, info_of(module).attention)
    if info_of(module).interfaces[MAIN].is_language_model:
        module = with_info(module, facts=_with_decoder(info.facts, graph.rewriting.model))
    if graph.with_defaults_fed is None:
        return module
    try:
        return import_function(graph.with_defaults_fed.model, module, WITH_DEFAULTS_FED)
    except ImportFailedError as error:
        note = f"The inputs that have defaults cannot be fed: {error.problems[0]}"
        facts = replace(info_of(module).facts, defaults={}, rewrites=[*info.facts.rewrites, note])
        return with_info(module, facts=facts)


def _with_decoder(facts: ModelFacts, model: ir.Model) -> ModelFacts:
    try:
        return replace(facts, decoder=prove_decoder(model, facts.rotary_switch))
    except Unproven as reason:
        return replace(facts, no_step=str(reason))


def import_attention_nodes(source: Source, for_ort: bool) -> IRModule:
    """Nothing is rewritten, because another runtime will run the graph as it is."""
    found = read_attention_nodes(source.model)
    forms = as_ort_may_pass(found.values()) if for_ort else []
    nodes = {form.spec: list[str]() for form in forms} | names_by_spec(found)
    facts = ModelFacts(source.files, attention_only=True, ort_forms=forms)
    module = ModuleInfo(attention=nodes, facts=facts).attached_to(IRModule())
    return import_function(ir.from_proto(attention_model(next(iter(nodes)))), module)


def add_attention_entries(module: IRModule) -> IRModule:
    """Each attention kernel is also a program of its own, to be checked and timed alone."""
    later = [name for name in info_of(module).interfaces if name != MAIN]
    for number, spec in enumerate(info_of(module).attention):
        alone = ir.from_proto(attention_model(spec))
        module = import_function(alone, module, f"attention_{number}")
    # Their programs come straight after the model's.
    ordered = sorted(info_of(module).interfaces.items(), key=lambda entry: entry[0] in later)
    return with_info(module, interfaces=dict(ordered))
