"""The frontend's phases, as gqa_compiler/compiler/pipeline.py runs them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir
from tvm import IRModule

from gqa_compiler.attention.node_form import as_ort_may_pass
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.frontend.attention_nodes import names_by_spec, read_attention_nodes
from gqa_compiler.frontend.importer import import_function
from gqa_compiler.frontend.loader.source import Source
from gqa_compiler.frontend.rewrites.driver import GraphRewrite, Rewriting
from gqa_compiler.frontend.rewrites.editing.rewriter import Goal
from gqa_compiler.frontend.rotary_switch import rotary_limit, rotary_switch
from gqa_compiler.ir.module import ModelFacts, ModuleInfo, info_of


@dataclass(frozen=True)
class Graph:
    """An ONNX model between loading and import."""

    rewriting: Rewriting
    facts: ModelFacts

    def rewritten(self, rewrite: GraphRewrite) -> Graph:
        return replace(self, rewriting=self.rewriting.apply(rewrite))


def analyze_graph(source: Source) -> Graph:
    graph = source.model.graph
    facts = ModelFacts(source.files, (), rotary_switch(graph), rotary_limit(graph))
    return Graph(Rewriting(source.model, Goal(stock_runtime=False)), facts)


def import_graph(graph: Graph) -> IRModule:
    info = ModuleInfo(facts=replace(graph.facts, rewrites=graph.rewriting.report()))
    return import_function(graph.rewriting.model, info.attached_to(IRModule()))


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
    for number, spec in enumerate(info_of(module).attention):
        alone = ir.from_proto(attention_model(spec))
        module = import_function(alone, module, f"attention_{number}")
    return module
