"""The tensor cores of sm_80 and later: products of a 16 x 16 and a 16 x 8 tile.

Of a result, a thread holds columns COLUMN and COLUMN + 1 of row ROW, then of row ROW + 8.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir import Expr

from gqa_compiler.schedules.cuda.device import LANE, ptx, ptx_result
from gqa_compiler.schedules.cuda.memory import PTX_TYPES
from gqa_compiler.schedules.gpu.threads import u32

ROWS, COLUMNS, DEPTH = 16, 8, 16
QUAD = 4  # threads that share a row
ROW, COLUMN = LANE // QUAD, LANE % QUAD * 2


def load_tiles(address: Expr, *, transposed: bool = False) -> list[Expr]:
    """Four 8 x 8 tiles from shared memory. Each lane gives the address of one of their rows."""
    instruction = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16"
    return ptx_result(instruction, 4, "uint32", u32(address))


def multiply(sums: Sequence[Expr], left: Sequence[Expr], right: Sequence[Expr], dtype: str) -> None:
    """Of float32, it takes half the depth, and only the first 11 bits of each mantissa."""
    kind, depth = ("tf32", DEPTH // 2) if dtype == "float32" else (PTX_TYPES[dtype], DEPTH)
    ptx(
        f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32", *sums, *left, *right, *sums
    )
