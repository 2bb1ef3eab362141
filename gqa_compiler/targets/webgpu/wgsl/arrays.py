"""A kernel's memory as WGSL arrays. A cell is one element of such an array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gqa_compiler.targets.webgpu.wgsl.dialect import Dialect, Kind, vector

GATHERED = "gathered"


@dataclass
class Use:
    """What a kernel does with one buffer. An access of several lanes is aligned to their number."""

    kind: Kind
    lanes: set[int] = field(default_factory=set)
    written: bool = False


@dataclass(frozen=True)
class Position:
    """An index, with a constant apart so that a driver can fold it into the instruction."""

    variable: str | None
    constant: int = 0

    def __str__(self) -> str:
        if self.variable is None:
            return str(self.constant)
        sign = "+" if self.constant > 0 else "-"
        return f"({self.variable} {sign} {abs(self.constant)})" if self.constant else self.variable

    def __add__(self, offset: int) -> Position:
        return Position(self.variable, self.constant + offset)

    def __floordiv__(self, count: int) -> Position:
        if self.variable is None or count == 1:
            return Position(self.variable, self.constant // count)
        shift = count.bit_length() - 1
        if self.constant % count:
            return Position(f"({self} >> {shift}u)")
        return Position(f"({self.variable} >> {shift}u)", self.constant // count)


class Array:
    """Memory that threads share. Types that WGSL cannot store are packed into words."""

    def __init__(self, name: str, use: Use, dialect: Dialect, offset: str | None = None) -> None:
        """With an `offset`, the array is only read, and starts at that word of GATHERED."""
        self.name, self._dialect, self._offset = name, dialect, offset
        self._stride, bits = use.kind.lanes, use.kind.bits
        # Writing part of a vector may write all of it, so a written cell is the narrowest access.
        lanes = min(use.lanes) if use.written else max(use.lanes)
        self._direct = offset is None and (bits == 32 or "f16" in dialect.type(use.kind))
        self._cell = use.kind.times(lanes if self._direct else max(lanes, 32 // bits))
        self._atomic = use.written and self._cell.lanes > lanes

    @property
    def cell_type(self) -> str:
        if self._direct:
            return self._dialect.type(self._cell)
        return "atomic<u32>" if self._atomic else vector("u32", self._words)

    @property
    def _words(self) -> int:
        return self._cell.lanes * self._cell.bits // 32

    def cells(self, count: int) -> int:
        return -(-count * self._stride // self._cell.lanes)

    def load(self, at: Position, lanes: int) -> str:
        cell, held = self._cell, self._dialect.type(self._cell.times(lanes))
        if lanes > cell.lanes:
            parts = (self.load(at + i, cell.lanes) for i in range(0, lanes, cell.lanes))
            return f"{held}({', '.join(parts)})"
        value = self._read(self._index(at))
        if lanes == cell.lanes:
            return value
        picked = ", ".join(f"{value}[{at + i} & {cell.lanes - 1}]" for i in range(lanes))
        return picked if lanes == 1 else f"{held}({picked})"

    def store(
        self, at: Position, value: str, lanes: int, let: Callable[[str], str]
    ) -> Iterator[str]:
        cell, dialect = self._cell, self._dialect
        target = f"{self.name}[{self._index(at)}]"
        if lanes > cell.lanes:
            value = let(value)
            for i in range(0, lanes, cell.lanes):
                part = f"{value}.{'xyzw'[i : i + cell.lanes]}"
                yield from self.store(at + i, part, cell.lanes, let)
        elif self._direct or cell.bits == 64:
            yield f"{target} = {value};"
        elif not self._atomic:
            yield f"{target} = {dialect.packed(value, cell)};"
        else:  # other threads may be writing the rest of the word
            shift = let(f"u32({at} & {cell.lanes - 1}) * {cell.bits}u")
            bits = let(f"{dialect.packed(value, cell.times(lanes))} << {shift}")
            # Bits that stay set are never cleared, so a repeated store disturbs no reader.
            mask = f"{(1 << lanes * cell.bits) - 1:#x}u << {shift}"
            yield f"atomicAnd(&{target}, ~({mask}) | {bits});"
            yield f"atomicOr(&{target}, {bits});"

    def _index(self, at: Position) -> Position:
        return at // (self._cell.lanes // self._stride)

    def _read(self, index: Position) -> str:
        cell, stored = self._cell, f"{self.name}[{index}]"
        if self._direct:
            return stored
        if self._offset:
            first = f"{self._offset} + {index} * {self._words}"
            words = ", ".join(f"{GATHERED}[{first} + {i}]" for i in range(self._words))
            stored = f"{vector('u32', self._words)}({words})"
        elif self._atomic:
            stored = f"atomicLoad(&{stored})"
        return stored if cell.bits == 64 else self._dialect.unpacked(stored, cell)


@dataclass(frozen=True)
class Local:
    """One thread's own values."""

    name: str
    is_array: bool

    def load(self, at: Position, lanes: int) -> str:
        return f"{self.name}[{at}]" if self.is_array else self.name

    def store(
        self, at: Position, value: str, lanes: int, let: Callable[[str], str]
    ) -> Iterator[str]:
        yield f"{self.load(at, lanes)} = {value};"
