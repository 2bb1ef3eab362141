"""Lets one library hold a kernel once for each level of a processor family."""

from __future__ import annotations

from collections.abc import Sequence

import tvm_ffi
from tvm import ir
from tvm.tirx import PrimFunc

from gqa_compiler.ir.plan import Buffer, KernelCall
from gqa_compiler.targets.native.processor import Processor


def level_source(levels: Sequence[Processor]) -> str:
    """The table that glue/processor.c chooses from."""
    lines = ['#include "processor.h"', "const gqa_level_info gqa_levels[] = {"]
    for level in levels:
        rows = "".join(
            f'{{"{f.name}", {f.word}, {f.bit}, {f.registers}}}, ' for f in level.features
        )
        lines.append(f'  {{"{level.name}", (const gqa_feature[]){{{rows}{{0}}}}}},')
    return "\n".join([*lines, "  {0}};", ""])


def symbol(function: PrimFunc) -> str:
    return str(function.attrs["global_symbol"])


def for_level(functions: Sequence[PrimFunc], kernel: str, level: int) -> list[PrimFunc]:
    """A kernel's entry function and those that it calls, under names that no other level has."""
    entry, *called = map(symbol, functions)
    names = {entry: f"{kernel}_{level}"} | {name: f"{name}_in_{level}" for name in called}

    def renamed(text: ir.StringImm) -> ir.StringImm:
        return ir.StringImm(names[text.value]) if text.value in names else text

    return [
        f.with_body(tvm_ffi.structural_map(f.body, [(ir.StringImm, renamed)])).with_attr(
            "global_symbol", names[symbol(f)]
        )
        for f in functions
    ]


def dispatch_source(call: KernelCall, levels: Sequence[int]) -> str:
    """The kernel under its own name, which runs its variant `levels[gqa_level]`."""
    types = ["void*" if isinstance(x, Buffer) else "int64_t" for x in call.arguments]
    names = [f"a{i}" for i in range(len(types))]
    parameters = ", ".join(f"{kind} {name}" for kind, name in zip(types, names, strict=True))
    variants = [f"{call.kernel}_{level}" for level in levels]
    return f"""int {call.kernel}({parameters}) {{
  extern __typeof__({call.kernel}) {", ".join(dict.fromkeys(variants))};
  static __typeof__({call.kernel})* const variants[] = {{{", ".join(variants)}}};
  return variants[gqa_level]({", ".join(names)});
}}
"""
