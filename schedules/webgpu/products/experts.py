"""A mixture of experts. Each choice of a row is multiplied on its own, so nothing is sorted."""

from __future__ import annotations

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.experts import Experts
from gqa_compiler.schedules.common.emit import kernel_name, let
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.services import heap
from gqa_compiler.schedules.gpu.experts import THREADS, combine, pick
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.webgpu.device import ARITHMETIC
from gqa_compiler.schedules.webgpu.products.defaults import one_row
from gqa_compiler.schedules.webgpu.products.streaming import streaming


@kernel_for(Experts, "webgpu")
def experts(op: Experts, _: Codegen) -> list[PrimFunc]:
    def host(launch: Launcher) -> None:
        given = Parameters(op)
        values, logits, rows, output = (given[name] for name in ("x", "logits", "rows", "output"))
        choices = let(rows * op.chosen)
        picks = heap(choices, "int32")
        launch(pick(op), [rows], logits, picks)
        for name, layer, rows_per_input in ("up_", op.up, op.chosen), ("down_", op.down, 1):
            knobs, results = one_row(layer), heap(choices * layer.width, layer.output_dtype)
            kernel, grid = streaming(layer, knobs, rows_per_input), knobs.grid(layer, choices)
            launch(kernel, grid, values, *given.named(name), choices, results, picks)
            values = results
        grid = [rows, -(-op.down.width // THREADS)]
        launch(combine(op, ARITHMETIC, in_slots=False), grid, logits, picks, values, output)

    return host_function(kernel_name("experts", op), host)
