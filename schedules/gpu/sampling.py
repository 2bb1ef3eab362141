"""Sampling on a GPU, in two launches. A team is a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar

from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.sample import Sample
from gqa_compiler.schedules.common.emit import Index, Memory, i64, kernel_name, let, when
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sampling.draw import choose_token
from gqa_compiler.schedules.common.sampling.row import Grid, Row
from gqa_compiler.schedules.common.sampling.scores import write_scores
from gqa_compiler.schedules.common.sampling.team import Team
from gqa_compiler.schedules.common.services import heap
from gqa_compiler.schedules.gpu import threads as device
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD

_SCORING_THREADS = 64  # few, so that one row spreads over many multiprocessors


class Block(Team):
    lanes = 1
    most_threads: ClassVar[int]
    shared_bytes: ClassVar[int] = 0

    def __init__(self, threads: int) -> None:
        self.threads = threads

    @contextmanager
    def share(self, count: Index) -> Iterator[Expr]:
        if isinstance(count, int) and count % self.threads == 0:
            with device.loop(count // self.threads) as turn:
                yield let(turn * self.threads + THREAD)
        elif isinstance(count, int) and count < self.threads:
            with when(count > THREAD):
                yield THREAD
        else:
            with device.strided(THREAD, count, self.threads, unroll=False) as item:
                yield item

    def loop(self, count: int) -> AbstractContextManager[Expr]:
        return device.loop(count, unroll=True)

    def load(self, memory: Memory, count: Expr) -> Expr:
        return self.load_one(memory)


def sample_kernels(op: Sample, block: type[Block]) -> list[PrimFunc]:
    name, grid = kernel_name("sample", op), Grid.of(op.vocabulary, block.most_threads)
    width = min(grid.width, _SCORING_THREADS)
    parts = grid.columns // width

    def kernel(stage: str, threads: int, per_row: int, work: Callable[[Row], None]) -> PrimFunc:
        def body() -> None:
            given, scratch = Parameters(op), Memory.parameter("scratch", "float32")
            device.await_inputs()
            index = let(i64(BLOCK[0] // per_row))
            work(Row(block(threads), grid, given, scratch + index * grid.scratch_size, index))

        return device.kernel(f"{name}_{stage}", threads, body, shared_bytes=block.shared_bytes)

    def score(row: Row) -> None:
        write_scores(row, let(BLOCK[0] % parts * width), width)

    stages = [("scores", width, parts, score), ("draw", grid.width, 1, choose_token)]

    def on_host(launch: Launcher) -> None:
        given = Parameters(op)
        scratch = heap(given["rows"] * grid.scratch_size)
        for stage, threads, per_row, work in stages:
            launch(
                kernel(stage, threads, per_row, work),
                [given["rows"] * per_row],
                *given.values(),
                scratch,
            )

    return host_function(name, on_host)
