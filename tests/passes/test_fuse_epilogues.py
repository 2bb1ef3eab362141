"""The elementwise work after a product moves into it, unless something else reads it."""

from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.ops.linear import Linear
from gqa_compiler.passes.fuse_epilogues import fuse_epilogues
from gqa_compiler.passes.match_linear import match_linear
from tests.helpers.relax_modules import called, calls_of, imported
from tests.helpers.text_models import normal, parse

GATED = """(float[n, 20] x) => (y{more}) {{
    [gate] g = MatMul(x, w)
    [up] u = MatMul(x, v)
    [sigmoid] s = Sigmoid(g)
    [product] y = Mul(s, u)
}}"""


def fused(more=""):
    model = parse(GATED.format(more=more), w=normal(20, 8), v=2 * normal(20, 8))
    return imported(model, match_linear(), fuse_epilogues())


def test_a_gate_becomes_one_call_that_names_its_nodes():
    flow = Dataflow(module := fused())
    assert called(module) == ["gqa.weight", "gqa.weight", "gqa.linear"]
    assert flow.op(flow.outputs[0]).epilogue == (
        "multiply",
        ("sigmoid", ("product", 1)),
        ("product", 0),
    )
    assert flow.origins[flow.outputs[0]] == ["gate", "up", "sigmoid", "product"]


def test_a_product_that_is_also_an_output_stays_apart():
    assert [op.products for op in calls_of(fused(", g"), Linear)] == [1, 1]
