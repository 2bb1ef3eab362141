"""Where the two kernels for many rows keep their operands: in stages, in shared memory.

A stage has some of the depth: of the tile's rows, in the swizzled panels of hopper.py, then of its
lines, either likewise or as the blocks of block_layout.py.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from tvm.ir import Expr

from gqa_compiler.ir.ops.linear import Product, QuantizedLinear
from gqa_compiler.schedules.common.emit import Index
from gqa_compiler.schedules.cuda import matrix
from gqa_compiler.schedules.cuda.products.operands import Sums

STEP_BYTES = 32  # of a row, in one instruction of the tensor cores
_STAGE_ALIGNMENT = 1024  # the swizzle's period


@dataclass(frozen=True)
class TileKnobs:
    rows: int
    lines: int  # columns, of all products together
    depth: int  # of a stage: whole panels and whole blocks
    stages: int
    blocks_per_multiprocessor: int
    most_splits: int  # of the depth


@dataclass(frozen=True)
class Tiling:
    op: Product
    knobs: TileKnobs

    @property
    def columns(self) -> int:
        return self.knobs.lines // self.op.products

    @property
    def itemsize(self) -> int:
        return int(np.dtype(self.op.dtype).itemsize)

    @property
    def turns(self) -> int:
        """Stages that make up the depth."""
        return -(-self.op.depth // self.knobs.depth)

    @property
    def input_bytes(self) -> int:
        return self.knobs.rows * self.knobs.depth * self.itemsize

    @property
    def panel_bytes(self) -> int:
        """Of a panel of weights, in a stage."""
        if isinstance(op := self.op, QuantizedLinear):
            return op.form.panel_bytes(self.knobs.depth, op.panel)
        return self.knobs.depth * self.itemsize

    @property
    def filled_bytes(self) -> int:
        return self.input_bytes + self.knobs.lines // self.op.panel * self.panel_bytes

    @property
    def stage_bytes(self) -> int:
        return -(-self.filled_bytes // _STAGE_ALIGNMENT) * _STAGE_ALIGNMENT

    @property
    def sums(self) -> Sums:
        """They take the place of the stages."""
        return Sums(self.knobs.rows, self.knobs.lines)

    @property
    def size(self) -> int:
        return max(self.knobs.stages * self.stage_bytes, self.sums.size)

    def lines(self, first: Index) -> list[Expr]:
        """Those of the 16 from `first` on whose sums a thread holds."""
        if isinstance(self.op, QuantizedLinear):
            return [first + 2 * matrix.ROW + i for i in range(2)]
        return [first + matrix.ROW + 8 * i for i in range(2)]
