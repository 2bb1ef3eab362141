"""What WebGPU adds to schedules/gpu/threads.py: vectors, a barrier and device limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import clamp, constant_like, lanes_of
from gqa_compiler.schedules.common.emit import Index, Memory, let, when
from gqa_compiler.schedules.common.floats import narrow, widen
from gqa_compiler.schedules.gpu.threads import THREAD, builtin
from gqa_compiler.schedules.webgpu.limits import DEFAULT_LIMITS


def limit(name: str) -> Expr:
    """In a host function: one of the device's limits, by its name in WebGPU."""
    return let(tirx.call_extern("int64", "gqa_limit", name))


def allows(name: str, count: int) -> Expr:
    """In a host function: whether a limit is at least this."""
    return tirx.const(True) if count <= DEFAULT_LIMITS[name] else limit(name) >= count


def lane(vector: Expr, index: int) -> Expr:
    return vector if lanes_of(vector) == 1 else tirx.Shuffle([vector], [index])


def lanes(vector: Expr) -> list[Expr]:
    return [lane(vector, i) for i in range(lanes_of(vector))]


def joined(parts: Sequence[Expr]) -> Expr:
    count = sum(map(lanes_of, parts))
    return parts[0] if len(parts) == 1 else tirx.Shuffle(list(parts), list(range(count)))


def splat(value: Expr, lanes: int) -> Expr:
    return value if lanes == 1 else tirx.Broadcast(value, lanes)


def dot(a: Expr, b: Expr) -> Expr:
    return a * b if lanes_of(a) == 1 else tirx.call_pure_extern("float32", "dot", a, b)


def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    return tirx.call_pure_extern(c.ty, "fma", a, b, c)


def sync_storage() -> None:
    """A barrier after which a workgroup sees what its threads have written to buffers."""
    builtin("storageBarrier")


def shares(count: int, threads: int, first_thread: int = 0) -> Iterator[Expr]:
    """The thread's own of these items."""
    for start in range(0, count, threads):
        item = let((THREAD + -first_thread % threads) % threads + start)
        if start + threads <= count:
            yield item
        else:
            with when(item < count):
                yield item


def load(memory: Memory, offset: Index, lanes: int = 1) -> Expr:
    """Floats of any type as float32. The offset is a multiple of `lanes`, which is 1, 2 or 4."""
    return let(widen(memory.read(offset, lanes), memory.dtype))


def store(memory: Memory, offset: Index, value: Expr) -> None:
    """A single 16-bit element may take two atomic operations, so store pairs where possible."""
    memory[offset] = narrow(value, memory.dtype)


class VectorArithmetic:
    @staticmethod
    def exp2(x: Expr, scale: float = 1.0) -> Expr:
        # WGSL promises nothing for a result below the normal numbers, nor for an overflow.
        x, zero = let(x), constant_like(x, 0.0)
        vanishes = x < constant_like(x, -126.0 / scale)
        exponent = x if scale == 1 else tirx.Select(vanishes, zero, x) * scale
        return let(tirx.Select(vanishes, zero, tirx.exp2(exponent)))

    @staticmethod
    def reciprocal(x: Expr) -> Expr:
        return 1.0 / x

    @staticmethod
    def tanh(x: Expr) -> Expr:
        # Some drivers divide two exponentials, which overflow.
        return let(tirx.tanh(clamp(x, -15.0, 15.0)))

    @staticmethod
    def let(x: Expr) -> Expr:
        return let(x)


ARITHMETIC = VectorArithmetic()
