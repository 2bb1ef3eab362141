"""Optimum's merged decoders: an If picks a graph for a first call, or one that reads the cache."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from gqa_compiler.artifact.manifest import CACHE_FLAG
from gqa_compiler.ir.onnx_nodes import operand

CACHED, FIRST = "then_branch", "else_branch"


def cache_switch(graph: ir.Graph) -> ir.Node | None:
    """The If, provided that nothing else reads its flag."""
    flag = next((value for value in graph.inputs if value.name == CACHE_FLAG), None)
    if flag is None or flag.is_graph_output() or len(flag.uses()) != 1:
        return None
    (node,) = flag.consumers()
    if node.op_type != "If" or node.graph is not graph:
        return None
    branches = (node.attributes.get(name) for name in (CACHED, FIRST))
    is_whole = all(
        branch is not None
        and branch.type == ir.AttributeType.GRAPH
        and len(branch.as_graph().outputs) == len(node.outputs)
        for branch in branches
    )
    return node if is_whole else None


def keep_branch(model: ir.Model, name: str) -> None:
    """Puts one branch in the place of the If, and drops the flag."""
    graph, switch = model.graph, cache_switch(model.graph)
    assert switch is not None
    flag = operand(switch, 0)
    branches = {key: switch.attributes[key].as_graph() for key in (CACHED, FIRST)}
    kept = branches.pop(name)
    for node in next(iter(branches.values())).all_nodes():
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    results, nodes, weights = list(kept.outputs), list(kept), list(kept.initializers.values())
    kept.outputs.clear()
    kept.initializers.clear()
    kept.remove(nodes)
    adopt(graph, switch, nodes, weights)
    for old, new in zip(switch.outputs, results, strict=True):
        if new.producer() not in nodes or new.is_graph_output():
            graph.insert_before(switch, copy := ir.node("Identity", [new]))
            (new,) = copy.outputs
        new.name, new.type, new.shape = old.name, old.type or new.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(switch, safe=True)
    graph.inputs.remove(flag)
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)


def adopt(graph: ir.Graph, before: ir.Node, nodes: list[ir.Node], weights: list[ir.Value]) -> None:
    """Takes in another graph's nodes. The shapes that it declared may not hold here."""
    for weight in weights:
        while weight.name in graph.initializers:
            weight.name = f"{weight.name}_"
        graph.register_initializer(weight)
    graph.insert_before(before, nodes)
    for node in nodes:
        for value in node.outputs:
            value.shape = None
