"""Sampling on a CPU. A team is the lanes of one thread's vectors."""

from __future__ import annotations

from contextlib import AbstractContextManager

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.sample import Sample
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    function,
    kernel_name,
    let,
    loop,
)
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sampling.draw import choose_token
from gqa_compiler.schedules.common.sampling.row import Grid, Row
from gqa_compiler.schedules.common.sampling.scores import write_scores
from gqa_compiler.schedules.common.sampling.team import Combine, Team
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.simd import Simd

_TASK_COLUMNS = 256
_ROWS_AT_ONCE = 8  # so that their scores stay in the cache


class _Lanes(Team):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.math = self._simd = Simd(lanes)

    def share(self, count: Index) -> AbstractContextManager[Expr]:
        return loop(count)

    def loop(self, count: int) -> AbstractContextManager[Expr]:
        return loop(count)

    def load(self, memory: Memory, count: Expr) -> Expr:
        return self._simd.load_some(memory, 0, count)

    def load_one(self, memory: Memory) -> Expr:
        return let(widen(memory[0], memory.dtype))

    def log2(self, x: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin(x.ty, "llvm.log2", x)

    def combined(self, *parts: tuple[Expr, Combine]) -> list[Expr]:
        # TVM's analyzer inlines what is only named, and would take seconds over these.
        return [Variable(self._simd.first(self._simd.across(*part))).get() for part in parts]

    def highest(self, vector: Expr) -> Expr:
        return self.combined((vector, tirx.Max))[0]


@kernel_for(Sample, "cpu")
def sample(op: Sample, codegen: Codegen) -> list[PrimFunc]:
    (machine,) = codegen.machines
    team, grid = _Lanes(machine.lanes), Grid.of(op.vocabulary, _TASK_COLUMNS)
    parts = grid.columns // grid.width

    def body() -> None:
        given = Parameters(op)
        rows = given["rows"]
        scratch = host.heap(tirx.min(rows, _ROWS_AT_ONCE) * grid.scratch_size)

        with loop(tirx.ceildiv(rows, _ROWS_AT_ONCE)) as group:
            first = let(group * _ROWS_AT_ONCE)
            count = let(tirx.min(rows - first, _ROWS_AT_ONCE))

            def row(index: Expr) -> Row:
                return Row(team, grid, given, scratch + index * grid.scratch_size, first + index)

            with host.parallel(count * parts) as task:
                write_scores(row(task // parts), let(task % parts * grid.width), grid.width)
            with host.parallel(count) as index:
                choose_token(row(index))

    return [function(kernel_name("sample", op, machine), body)]
