"""Tensor cores get 16-bit inputs. With --target cuda, test_widen_halves.py checks the results."""

import pytest

from gqa_compiler.ir import ops
from gqa_compiler.ir.shapes import expression, tensor_type
from gqa_compiler.passes.narrow_product_inputs import NarrowProductInputs
from tests.helpers.relax_modules import calls_of, module_of


def two_products(dtype, *, after_a_norm):
    def body(builder, x, weight):
        def call(op, x, result):
            arguments = [x, weight, expression(2)]
            return builder.emit(ops.call(op, arguments, tensor_type([2, 16], result)))

        if after_a_norm:
            x = call(ops.RmsNorm(16, 1e-5, dtype, dtype, dtype), x, dtype)
        hidden = call(ops.Linear(16, 16, dtype, "float32"), x, "float32")
        return call(ops.Linear(16, 16, dtype, dtype, wide_input=True), hidden, dtype)

    return module_of(body, ([2, 16], dtype), ([16, 16], dtype))


def test_float16_rows_are_scaled_and_their_products_scaled_back():
    module = NarrowProductInputs(is_needed=True)(two_products("float16", after_a_norm=False))
    first, second = calls_of(module, ops.Linear)
    assert (first.output_dtype, second.input_dtype) == ("float32", "float16")
    assert second.row_factors
    assert second.formula == ("multiply", ("product", 0), ("operand", 0))


@pytest.mark.parametrize(("dtype", "after_a_norm"), [("bfloat16", False), ("float16", True)])
def test_bfloat16_and_fused_layers_get_no_more_kernels(dtype, after_a_norm):
    before = two_products(dtype, after_a_norm=after_a_norm)
    module = NarrowProductInputs(is_needed=True)(before)
    assert calls_of(module, ops.Linear) == [ops.Linear(16, 16, dtype, dtype)] * 2
    assert "astype" not in module.script()
