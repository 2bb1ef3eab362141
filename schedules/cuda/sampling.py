"""What sampling needs from a CUDA block."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.sample import Sample
from gqa_compiler.schedules.common.emit import Memory, when
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.sampling.team import Combine
from gqa_compiler.schedules.cuda import device
from gqa_compiler.schedules.cuda.device import LANE, WARP_INDEX
from gqa_compiler.schedules.cuda.machine import WARP
from gqa_compiler.schedules.cuda.memory import load_one, load_shared, shared_memory, store_shared
from gqa_compiler.schedules.gpu.sampling import Block, sample_kernels
from gqa_compiler.schedules.gpu.threads import sync_block

_MOST_PARTS = 3


class _Block(Block):
    math, most_threads, shared_bytes = device.ARITHMETIC, 1024, 4 * WARP * _MOST_PARTS

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._shared = shared_memory()

    def load_one(self, memory: Memory) -> Expr:
        return load_one(memory)

    def log2(self, x: Expr) -> Expr:
        return tirx.call_pure_extern("float32", "log2f", x)

    def combined(self, *parts: tuple[Expr, Combine]) -> list[Expr]:
        assert len(parts) <= _MOST_PARTS
        warps, of_warp = self.threads // WARP, [device.across(*part) for part in parts]
        sync_block()  # the last results have been read
        with when(LANE == 0):
            for k, value in enumerate(of_warp):
                store_shared(self._shared + 4 * (k * WARP + WARP_INDEX), [value])
        sync_block()
        return [
            device.across(
                load_shared(self._shared + 4 * (k * WARP + LANE % warps), 1)[0], combine, warps
            )
            for k, (_, combine) in enumerate(parts)
        ]

    def sync(self) -> None:
        sync_block()


@kernel_for(Sample, "cuda")
def sample(op: Sample, _: Codegen) -> list[PrimFunc]:
    return sample_kernels(op, _Block)
