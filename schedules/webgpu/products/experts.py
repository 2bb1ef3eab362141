"""A mixture of experts. Each choice of a row is multiplied on its own, so nothing is sorted."""

from __future__ import annotations

from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops import Experts
from gqa_compiler.schedules.common.emit import kernel_name, let
from gqa_compiler.schedules.common.services import heap
from gqa_compiler.schedules.gpu.experts import THREADS, combine, pick
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.parameters import experts_parameters
from gqa_compiler.schedules.webgpu.device import ARITHMETIC
from gqa_compiler.schedules.webgpu.products.defaults import one_row
from gqa_compiler.schedules.webgpu.products.streaming import streaming


def experts(op: Experts) -> list[PrimFunc]:
    def host(launch: Launcher) -> None:
        values, logits, (up, down), rows, output = experts_parameters(op)
        choices = let(rows * op.chosen)
        picks = heap(choices, "int32")
        launch(pick(op), [rows], logits, picks)
        for layer, rows_per_input, (weights, biases) in (op.up, op.chosen, up), (op.down, 1, down):
            knobs, results = one_row(layer), heap(choices * layer.width, layer.output_dtype)
            kernel, grid = streaming(layer, knobs, rows_per_input), knobs.grid(layer, choices)
            launch(kernel, grid, values, *weights, *biases, choices, results, picks)
            values = results
        grid = [rows, -(-op.down.width // THREADS)]
        launch(combine(op, ARITHMETIC, in_slots=False), grid, logits, picks, values, output)

    return host_function(kernel_name("experts", op), host)
