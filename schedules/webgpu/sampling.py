"""What sampling needs from a WebGPU workgroup."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.sample import Sample
from gqa_compiler.schedules.common.emit import Memory, let
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.sampling.team import Combine
from gqa_compiler.schedules.gpu.sampling import Block, sample_kernels
from gqa_compiler.schedules.gpu.threads import THREAD, across_threads
from gqa_compiler.schedules.webgpu import device


class _Workgroup(Block):
    math, most_threads = device.ARITHMETIC, 128  # each reduction has its own workgroup memory

    def load_one(self, memory: Memory) -> Expr:
        return device.load(memory, 0)

    def log2(self, x: Expr) -> Expr:
        return tirx.log2(x)

    def combined(self, *parts: tuple[Expr, Combine]) -> list[Expr]:
        return [across_threads(*part, self.threads) for part in parts]

    def sync(self) -> None:
        device.sync_storage()

    def agreed(self, flag: Expr) -> Expr:
        return let(tirx.call_extern("int32", "gqa_uniform", flag, THREAD))


@kernel_for(Sample, "webgpu")
def sample(op: Sample, _: Codegen) -> list[PrimFunc]:
    return sample_kernels(op, _Workgroup)
