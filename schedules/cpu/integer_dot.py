"""Each processor's way to add the dot product of four bytes to every 32-bit lane."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.schedules.cpu.machine import Machine

_MULTIPLY_PAIRS = {
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


def is_exact(machine: Machine, bits: int) -> bool:
    """Whole bytes would saturate pmaddubs, and read as negative to sdot."""
    return machine.integer_dot == "vnni" or (machine.integer_dot != "none" and bits == 4)


def add_dot(machine: Machine, total: Expr, unsigned: Expr, signed: Expr) -> Expr:
    """The operands are vectors of 32-bit words."""
    lanes = machine.lanes
    a, b = (tirx.reinterpret(f"int8x{4 * lanes}", words) for words in (unsigned, signed))
    if machine.integer_dot == "pmaddubs":
        bytes_to_halves, halves_to_words = _MULTIPLY_PAIRS[lanes]
        pairs = tirx.call_llvm_pure_intrin(f"int16x{2 * lanes}", bytes_to_halves, a, b)
        ones = tirx.Broadcast(tirx.const(1, "int16"), 2 * lanes)
        return total + tirx.call_llvm_pure_intrin(total.ty, halves_to_words, pairs, ones)
    vnni = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    name = vnni if machine.integer_dot == "vnni" else "llvm.aarch64.neon.sdot"
    return tirx.call_llvm_pure_intrin(total.ty, name, total, a, b)
