"""Loops that take a size as a parameter are kept out of TVM's fusion."""

from gqa_compiler.passes.annotate_patterns import annotate_patterns
from gqa_compiler.passes.legalize_ops import legalize_ops
from tests.helpers.relax_modules import called, imported
from tests.helpers.text_models import parse


def test_only_loops_with_a_size_parameter_are_opaque():
    graph = """(float[n] x, int64[1] start) => (y, z) {
        y = Neg(x)
        z = Slice(x, start, end)
    }"""
    module = imported(parse(graph, end=[9]), legalize_ops(), annotate_patterns())
    assert [module[name].attrs["op_pattern"] for name in called(module)] == [0, 8]
