"""A kernel that would overrun its tensor, or misread it, stops the compile."""

import pytest
from tvm import relax, te

from gqa_compiler import GqaError
from gqa_compiler.ir.extents import tensor_type
from gqa_compiler.passes.check_kernel_types import check_kernel_types
from gqa_compiler.schedules.common.emit import Memory, function
from tests.helpers.relax_modules import module_of


def through_loops(builder, x):
    source = te.placeholder([4], "int32")
    loops = te.create_prim_func([source, te.compute([4], lambda i: source[i].astype("int64"))])
    return relax.call_tir(builder.add_func(loops, "widen"), (x,), tensor_type([4], "int64"))


def test_loops_are_checked():
    module = module_of(through_loops, ([4], "int32"))
    assert check_kernel_types()(module).same_as(module)
    source = te.placeholder([4], "int32")
    module["widen"] = te.create_prim_func([source, te.compute([4], lambda i: source[i])])
    with pytest.raises(GqaError, match="The kernel widen takes"):
        check_kernel_types()(module)


@pytest.mark.parametrize("taken", [["int32", "int64"], ["float32", "int32"], ["int32"]])
def test_a_kernels_pointers_are_checked(taken):
    def with_kernel(dtypes):
        module = module_of(lambda _, x: relax.call_dps_packed("kernel", (x,), x.ty), ([4], "int32"))
        module["kernel"] = function("kernel", lambda: [Memory.parameter("p", t) for t in dtypes])
        return module

    check_kernel_types()(with_kernel(["int32", "uint8"]))
    with pytest.raises(GqaError, match="The kernel kernel takes"):
        check_kernel_types()(with_kernel(taken))
