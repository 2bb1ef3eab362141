"""The extents of Relax tensors: sizes, written as int64 expressions of TIR."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import tvm_ffi
from tvm import ir, relax, tirx
from tvm.ir import Expr
from tvm.sym import Analyzer

from gqa_compiler.support.errors import GqaError

Extent: TypeAlias = int | Expr

MAX_SIZE = 2**31 - 1  # of one axis of an input
MAX_ELEMENTS = 2**48  # of a tensor's static axes


def expression(size: Extent) -> Expr:
    return size if isinstance(size, Expr) else tirx.const(int(size), "int64")


def truth(condition: Expr) -> Expr:
    """== and != give deferred objects, so that Python can still compare expressions."""
    return condition if isinstance(condition, Expr) else condition.asobject()


def symbols_in(value: Expr) -> list[ir.Var]:
    found: list[ir.Var] = []
    tvm_ffi.structural_walk(value, (ir.Var, found.append))
    return found


def simplified(size: Extent) -> Extent:
    """An int where the size is constant."""
    if not isinstance(size, Expr):
        return int(size)
    if not isinstance(size, tirx.IntImm | ir.Var):
        size = Analyzer().simplify(size)
    return int(size) if isinstance(size, tirx.IntImm) else size


def provably_equal(a: Extent, b: Extent) -> bool:
    if a is b or (isinstance(a, Expr) and a.same_as(b)):
        return True
    difference = simplified(a - b)
    return isinstance(difference, int) and difference == 0


def same_shape(a: Sequence[Extent], b: Sequence[Extent]) -> bool:
    return len(a) == len(b) and all(map(provably_equal, a, b))


def product(sizes: Iterable[Extent]) -> Extent:
    return simplified(functools.reduce(operator.mul, sizes, 1))


def shape_of(tensor: Expr) -> list[Extent]:
    return [int(n) if isinstance(n, tirx.IntImm) else n for n in tensor.ty.shape.values]


def dtype_of(tensor: Expr) -> str:
    return str(tensor.ty.dtype)


def tensor_type(shape: Sequence[Extent], dtype: str) -> relax.TensorType:
    if (count := math.prod(n for n in shape if isinstance(n, int))) > MAX_ELEMENTS:
        raise GqaError(f"a tensor has {count} elements, above the limit of {MAX_ELEMENTS}")
    return relax.TensorType([expression(size) for size in shape], dtype)
