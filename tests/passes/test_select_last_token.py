"""The logits get a symbol that keeps only their last row."""

from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.extents import symbols_in
from gqa_compiler.passes.match_linear import match_linear
from gqa_compiler.passes.select_last_token import select_last_token
from tests.helpers.relax_modules import called, imported
from tests.helpers.text_models import normal, parse


def product_named(output):
    graph = f"(float[b, n, 20] x) => ({output}) {{ {output} = MatMul(x, w) }}"
    return imported(parse(graph, w=normal(20, 8)), match_linear())


def test_the_result_has_the_symbol_and_the_given_module_does_not_change():
    before = product_named("logits")
    after = Dataflow(select_last_token()(before))
    assert after.interface.last_token in set(symbols_in(after.outputs[0].ty.shape.values[1]))
    assert Dataflow(before).interface.last_token is None
    assert called(before) == ["gqa.weight", "gqa.linear"]


def test_other_outputs_are_left_alone():
    before = product_named("hidden")
    assert select_last_token()(before).same_as(before)
