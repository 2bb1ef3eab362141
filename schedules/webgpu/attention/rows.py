"""A tensor of heads, read and written in pieces of one or two vectors of four channels.

Where the head size is no multiple of a piece, the last channel is repeated to fill it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import quantization
from gqa_compiler.attention.arithmetic import constant_like
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.common.emit import Index, Memory, let, pointer_type, when
from gqa_compiler.schedules.common.floats import narrow, widen
from gqa_compiler.schedules.gpu.threads import f32, u32
from gqa_compiler.schedules.webgpu.device import joined, lanes, splat
from gqa_compiler.support.dtypes import FLOAT_TYPES

LANES = 4
VECTOR = f"float32x{LANES}"
VECTOR_BYTES = 16

Piece = list[Expr]


def piece_vectors(spec: AttentionSpec) -> int:
    """Two make a load of 16 bytes from a 16-bit cache."""
    return 2 if spec.head_size % (2 * LANES) == 0 and spec.cache_dtype != "float32" else 1


def head_pieces(spec: AttentionSpec) -> int:
    return -(-spec.head_size // (LANES * piece_vectors(spec)))


def head_vectors(spec: AttentionSpec) -> int:
    return head_pieces(spec) * piece_vectors(spec)


@dataclass(frozen=True)
class Rows:
    spec: AttentionSpec
    dtype: str

    @property
    def _bits(self) -> int:
        return 4 if self.dtype == "uint8" else int(pointer_type(self.dtype).element_type.dtype.bits)

    @property
    def _in_words(self) -> bool:
        span = LANES * piece_vectors(self.spec)
        return self.spec.head_size % span == 0 and span * self._bits % 32 == 0

    @property
    def storage(self) -> str:
        """The type to declare the tensor with."""
        return "uint32" if self._in_words else self.dtype

    @property
    def _cells(self) -> tuple[int, int]:
        """The elements of `storage` in a piece, and in a row."""
        size = 32 if self._in_words else max(self._bits, 8)
        bits = LANES * piece_vectors(self.spec) * self._bits
        return bits // size, self.spec.head_size * self._bits // size

    def fetch(self, memory: Memory, row: Expr, piece: Index) -> list[Expr]:
        """As stored. Nothing waits for the memory until these are `decoded`."""
        count, width = self._cells
        if not self._in_words:
            places = (tirx.min(piece * count + i, width - 1) for i in range(count))
            return [let(memory[row * width + place]) for place in places]
        first, step = let(row * width + piece * count), min(count, LANES)
        return [let(memory.read(first + i, step)) for i in range(0, count, step)]

    def decoded(self, stored: Sequence[Expr]) -> Piece:
        """Without the scale of a quantized cache."""
        cells, bits = [cell for part in stored for cell in lanes(part)], self._bits
        if bits == 4:
            size = 32 if self._in_words else 8
            nibbles = [(u32(cell), shift) for cell in cells for shift in range(0, size, bits)]
            codes = [((cell >> u32(shift)) & u32(15)).astype("int32") for cell, shift in nibbles]
            vectors = [joined(codes[i : i + LANES]) for i in range(0, len(codes), LANES)]
        elif self._in_words:
            element, step = pointer_type(self.dtype).element_type.dtype, bits // 8
            words = (joined(cells[i : i + step]) for i in range(0, len(cells), step))
            vectors = [tirx.reinterpret(f"{element}x{LANES}", x) for x in words]
        else:
            vectors = [joined(cells)]
        if self.dtype in FLOAT_TYPES:
            return [let(widen(x, self.dtype)) for x in vectors]
        return [let(quantization.decode(self.spec, let(x))) for x in vectors]

    def read(self, memory: Memory, row: Expr, piece: Index) -> Piece:
        return self.decoded(self.fetch(memory, row, piece))

    def write(self, memory: Memory, row: Expr, piece: Expr, values: Piece) -> None:
        """Takes floats, or the codes of a quantized cache."""
        (count, width), cells = self._cells, self._encoded(values)
        first = let(row * width + piece * count)
        if self._in_words:
            for i in range(0, count, LANES):
                memory[first + i] = joined(cells[i : i + LANES])
            return
        for i, cell in enumerate(cells):
            with when(piece * count + i < width):
                memory[first + i] = cell.astype(memory.buffer.ty.dtype.dtype)

    def _encoded(self, values: Piece) -> list[Expr]:
        bits = self._bits
        if self.dtype in FLOAT_TYPES:
            values = [let(narrow(x, self.dtype)) for x in values]
            if self._in_words:
                values = [let(tirx.reinterpret(f"uint32x{bits // 8}", x)) for x in values]
            return [cell for x in values for cell in lanes(x)]
        masked = (let(x & constant_like(x, 2**bits - 1)) for x in values)
        codes, count = [u32(code) for x in masked for code in lanes(x)], self._cells[0]
        per_cell = len(codes) // count
        shifted = [code << u32(i % per_cell * bits) for i, code in enumerate(codes)]
        groups = (shifted[i : i + per_cell] for i in range(0, len(codes), per_cell))
        return [let(reduce(tirx.bitwise_or, group)) for group in groups]


def zero() -> Expr:
    return splat(f32(0.0), LANES)


def vectors_of(scalars: Sequence[Expr]) -> list[Expr]:
    """The last scalar fills the last vector."""
    filled = [*scalars, *[scalars[-1]] * (-len(scalars) % LANES)]
    return [let(joined(filled[i : i + LANES])) for i in range(0, len(filled), LANES)]
