"""What every pass works with: the graph, its analysis, a builder and the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from gqa_compiler.attention.spec import INPUTS
from gqa_compiler.frontend.rewrites.analysis.masks import Mask, describe_mask
from gqa_compiler.frontend.rewrites.analysis.views import original
from gqa_compiler.frontend.rewrites.editing.builder import Builder
from gqa_compiler.frontend.rewrites.editing.checks import Checks
from gqa_compiler.ir.onnx_nodes import is_used, operator
from gqa_compiler.ir.sizes.inference import infer_shapes
from gqa_compiler.ir.sizes.polynomial import Dims
from gqa_compiler.support.errors import REFUSAL, Unproven

SLOT = {name: position for position, name in enumerate(INPUTS)}  # of GroupQueryAttention


@dataclass(frozen=True)
class Goal:
    stock_runtime: bool  # ONNX Runtime's CPU kernel must run the result, not ours
    right_padded: bool = False  # the user promises right padding and default positions


class Rewriter:
    """A pass builds its result beside the original and rewires last, so it can give up midway."""

    def __init__(self, model: ir.Model, goal: Goal) -> None:
        self.model, self.goal = model, goal
        self.tensors = infer_shapes(model, inputs_may_be_fed=goal.stock_runtime)
        self.facts = self.tensors.facts
        self.build = Builder(model, self.tensors)
        self.checks = Checks(model, self.tensors, self.build, goal.stock_runtime)
        # Each node that was fused with a growing cache, and the mask input that spans the cache.
        self.padding_masks: dict[ir.Node, ir.Value] = {}
        self._masks: dict[tuple[ir.Value | None, Dims], Mask] = {}
        self._notes: dict[tuple[str, str], list[str]] = {}

    def mask(self, bias: ir.Value | None, scores: Dims) -> Mask:
        """Layers share a mask, though each may slice it again."""
        key = (bias and original(self.tensors, bias), scores)
        if key not in self._masks:
            self._masks[key] = describe_mask(self.tensors, *key, zero_or_one=self.goal.right_padded)
        return self._masks[key]

    def each(
        self, operators: Iterable[str], rewrite: Callable[[ir.Node], str | None], failure: str
    ) -> None:
        """Rewrites each such node, and reports what `rewrite` returns or why it gave up."""
        wanted = set(operators)
        nodes = [node for node in self.model.graph if operator(node) in wanted]
        for node in nodes:
            name = node.name or node.outputs[0].name or ""
            try:
                if node in self.tensors.malformed:
                    raise Unproven(self.tensors.malformed[node])
                with self.checks.on_success():
                    outcome = rewrite(node)
                # For ONNX Runtime, checks cost time, and packing alone needs none.
                if outcome and (self.goal.right_padded or not self.goal.stock_runtime):
                    self.checks.rely_on_sizes = True
            except Unproven as reason:
                outcome, node.meta[REFUSAL] = f"{failure}: {reason}", str(reason)
            if outcome:
                self.note(node.op_type, name, outcome)
        if nodes:
            self.tidy()

    def note(self, op_type: str, name: str, outcome: str) -> None:
        self._notes.setdefault((op_type, outcome), []).append(name)

    def report(self) -> list[str]:
        """Nodes with one outcome share a line."""
        return [
            f"{op_type} {first!r}{f' and {len(others)} more' if others else ''}: {outcome}"
            for (op_type, outcome), (first, *others) in self._notes.items()
        ]

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        if old is new or not is_used(old):
            return
        if old.is_graph_output():
            if new.producer() is None or new.is_graph_output():
                new = self.build.node("Identity", [new]).outputs[0]
            new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
            old.name, new.name = new.name, old.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def tidy(self) -> None:
        outputs, checks = self.model.graph.outputs, self.checks.written()
        self.model.graph.sort()
        outputs.extend(checks)  # nothing reads them
        RemoveUnusedNodesPass()(self.model)
        for _ in checks:
            outputs.pop()


def set_inputs(node: ir.Node, inputs: dict[int, ir.Value | None]) -> None:
    node.resize_inputs(max(len(node.inputs), max(inputs) + 1))
    for position, value in inputs.items():
        node.replace_input_with(position, value)


def depends_on(
    values: Iterable[ir.Value | None],
    sources: Set[ir.Value],
    unless_through: Set[ir.Value] = frozenset(),
) -> bool:
    pending, seen = list(values), set[ir.Node]()
    while pending:
        value = pending.pop()
        if value in sources:
            return True
        if value in unless_through:
            continue
        if value is not None and (node := value.producer()) and node not in seen:
            seen.add(node)
            pending += node.inputs
    return False
