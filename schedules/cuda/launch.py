"""What a host function gets from its library. targets/cuda/glue/launch.c is the other side."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.schedules.emit import Index, Memory, call, i64, let


def generation() -> Expr:
    """That of the Machine whose kernels are loaded."""
    return let(tirx.call_extern("int64", "gqa_generation"))


def multiprocessors() -> Expr:
    return let(tirx.call_extern("int64", "gqa_multiprocessors"))


def spare_shared(size: Index) -> None:
    """The next launch gets this many fewer bytes of shared memory than its kernel declares."""
    call("gqa_spare_shared", i64(size))


def tensor_map(memory: Memory, shape: Sequence[Index], panel_rows: int) -> Expr:
    """For bulk copies from a tensor of rank 3 with 16-bit elements."""
    sizes = map(i64, [*shape, panel_rows])
    return let(tirx.call_extern("handle", "gqa_tensor_map", memory.address, *sizes))
