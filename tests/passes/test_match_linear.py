"""Only a product with a constant matrix of floats becomes a Linear."""

from gqa_compiler.ir.ops.linear import Linear
from gqa_compiler.passes.match_linear import match_linear
from tests.helpers.relax_modules import called, calls_of, imported
from tests.helpers.text_models import normal, parse


def test_a_constant_matrix_is_matched_and_others_stay():
    graph = """(float[b, n, 20] x, float[20, 5] given) => (y, z, stacked) {
        y = MatMul(x, w)
        z = MatMul(x, given)
        stacked = MatMul(x, stack)
    }"""
    module = imported(parse(graph, w=normal(20, 8), stack=normal(1, 20, 8)), match_linear())
    assert calls_of(module, Linear) == [Linear(20, 8, "float32", "float32")]
    assert called(module).count("relax.matmul") == 2
