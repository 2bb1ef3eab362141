"""Constant matrices are stored in the target's panels."""

import pytest

from gqa_compiler.ir.ops.linear import Linear
from gqa_compiler.ir.ops.lookup import Lookup
from gqa_compiler.ir.ops.memory import Weight
from gqa_compiler.ir.ops.operator import Panels
from gqa_compiler.passes.match_linear import match_linear
from gqa_compiler.passes.pack_weights import pack_weights
from tests.helpers.relax_modules import calls_of, imported
from tests.helpers.text_models import normal, parse


@pytest.mark.parametrize("tied", [True, False])
def test_a_lookup_reads_panels_only_if_a_product_has_its_table(tied):
    graph = "(int64[n] ids) => (y) { x = Gather(table, ids) y = MatMul(x, head) }"
    table = normal(30, 20)
    model = parse(graph, table=table, head=table.T.copy() * (1 if tied else 2))
    module = imported(model, match_linear(), pack_weights(Panels(dense=16, quantized=8)))
    assert [op.panel for op in calls_of(module, Lookup | Linear)] == [16 * tied, 16]
    assert len(set(calls_of(module, Weight))) == 2 - tied
