"""TVM must not fold a graph's constant into its operator. test_values.py checks the results."""

import pytest
import tvm_ffi
from tvm import ir, relax

from gqa_compiler.passes.legalize_ops import legalize_ops
from tests.helpers.relax_modules import module_of


@pytest.mark.parametrize("name", ["multiply", "divide"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_operation_with_zero_still_reads_its_tensor(name, order):
    def body(_, x):
        return getattr(relax.op, name)(*[x, relax.const(0, "float32")][::order])

    loads = []
    loops = legalize_ops()(module_of(body, ([4], "float32")))[name]
    tvm_ffi.structural_walk(loops.body, (ir.TensorLoad, loads.append))
    assert [load.source.same_as(loops.params[0]) for load in loads] == [True]
    assert len(loops.params) == 2  # the constant needs no buffer
