"""The CUDA target's products without a GPU: their schedules, and that they build."""

from itertools import product

import pytest

from gqa_compiler.ir.block_layout import BlockFormat
from gqa_compiler.ir.ops.linear import Linear, QuantizedLinear
from gqa_compiler.schedules.cuda.machine import MACHINES
from gqa_compiler.schedules.cuda.products.defaults import product_schedule
from gqa_compiler.schedules.cuda.products.dequantize import PANEL
from gqa_compiler.schedules.cuda.products.operands import Sums
from gqa_compiler.schedules.cuda.products.streaming import StreamingKnobs
from gqa_compiler.schedules.cuda.products.tiling import TileKnobs, Tiling
from gqa_compiler.schedules.cuda.products.warpgroup import WarpgroupKnobs, shared_bytes
from tests.helpers.expert_models import quantized_experts_model
from tests.helpers.libraries import MACHINE_CODE, embedded_code
from tests.helpers.product_models import product_case
from tests.helpers.text_models import parse

SHAPES = [(1, 1, 1), (580, 33, 2), (4096, 14336, 2), (14336, 4096, 1)]  # depth, width, products
FORMS = [None, (4, 16, True), (4, 32, False), (8, 128, True)]


def operators(dtype):
    for (depth, width, products), form in product(SHAPES, FORMS):
        common = depth, width, dtype, dtype, products
        if form is None:
            yield Linear(*common, panel=1)
        else:
            blocks = BlockFormat(*form[:2], dtype, form[2])
            yield QuantizedLinear(*common, panel=PANEL, form=blocks, int8_input=False)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_default_kernels_fit_the_machine(dtype, machine):
    for op in operators(dtype):
        schedule = product_schedule(op, machine)
        assert schedule[-1][0].tokens is None
        for _, knobs in schedule:
            if isinstance(knobs, WarpgroupKnobs):
                assert shared_bytes(op, machine, knobs) <= machine.shared_bytes, op
            elif isinstance(knobs, TileKnobs):
                assert Tiling(op, knobs).size <= machine.shared_bytes, op
            elif isinstance(knobs, StreamingKnobs):
                sums = Sums(knobs.rows, op.products * knobs.columns, knobs.warps)
                assert sums.size <= machine.shared_bytes, op


@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(
    ("graph", "arch"),
    [
        (lambda: product_case(2048, 512, "float16", True, 4, 64, "packed")[0], "sm_90a"),
        (lambda: product_case(67, 64, "bfloat16", False, 8, 16, None)[0], "sm_80"),
        (lambda: quantized_experts_model(4, 32, False), "sm_80"),
    ],
)
def test_quantized_products_and_experts_build(build, graph, arch):
    found = embedded_code(build(graph(), target="cuda", arch=arch))
    assert (MACHINE_CODE, int(arch[3:5])) in found


@pytest.mark.usefixtures("nvcc")
def test_the_names_in_a_model_do_not_become_code(build):
    graph = """(float16["a b;", "threadIdx"] "x/y", float16["threadIdx"] "int") => (float16[] y) {
        y = Mod <fmod = 1> ("x/y", "int")
    }"""
    assert embedded_code(build(parse(graph), target="cuda", arch="sm_90a"))
