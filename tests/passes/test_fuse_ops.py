"""Ordinary operators are grouped, a few to a kernel."""

from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.passes.annotate_patterns import annotate_patterns
from gqa_compiler.passes.fuse_ops import fuse_ops
from gqa_compiler.passes.legalize_ops import legalize_ops
from tests.helpers.relax_modules import imported
from tests.helpers.text_models import parse


def test_a_chain_is_cut_into_groups_that_name_their_nodes():
    nodes = " ".join(f"[node{i}] x{i + 1} = Neg(x{i})" for i in range(12))
    model = parse(f"(float[n] x0) => (x12) {{ {nodes} }}")
    flow = Dataflow(imported(model, legalize_ops(), annotate_patterns(), fuse_ops()))
    groups = [flow.origins[x] for x in flow.values if not x.same_as(flow.result)]
    assert groups == [[f"node{i}" for i in part] for part in (range(8), range(8, 12))]
