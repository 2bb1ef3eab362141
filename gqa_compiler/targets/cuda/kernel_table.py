"""Writes kernels as C: their machine code, and a function that launches each. See glue/launch.h."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tvm import ir
from tvm.tirx import PrimFunc

from gqa_compiler.schedules.cuda.machine import Machine
from gqa_compiler.schedules.gpu.launch import stub_name
from gqa_compiler.targets.native.program_source import c_string


def kernel_table(
    kernels: Mapping[str, PrimFunc],
    machines: Sequence[Machine],
    images: Mapping[tuple[str, Machine], bytes],
) -> str:
    """`images` has a fat binary for each kernel and each machine that runs it."""
    lines, entries = ['#include "launch.h"'], []
    for machine in machines:
        for name, kernel in kernels.items():
            if (image := images.get((name, machine))) is None:
                entries.append("{0},")
                continue
            symbol, text = (
                f"image_{name}_{machine.name}",
                "\\x" + image.hex(" ").replace(" ", "\\x"),
            )
            lines.append(f'static _Alignas(16) const char {symbol}[] = "{text}";')
            sizes = (int(kernel.attrs[key]) for key in ("threads", "shared_bytes"))
            entries.append("{{{}, {}, {}, {}}},".format(c_string(name), symbol, *sizes))
    generations = ", ".join(str(machine.generation) for machine in machines)
    lines += [
        "const gqa_kernel gqa_kernels[] = {",
        *entries,
        "{0}};",
        f"const int gqa_kernel_count = {len(kernels)}, gqa_machine_count = {len(machines)};",
        f"const int gqa_generations[] = {{{generations}}};",
        f"const char gqa_architectures[] = {c_string(' and '.join(m.name for m in machines))};",
    ]
    for index, kernel in enumerate(kernels.values()):
        lines += _stub(index, kernel)
    return "\n".join(lines) + "\n"


def _stub(index: int, kernel: PrimFunc) -> Iterator[str]:
    parameters, addresses = ["int64_t x", "int64_t y", "int64_t z"], ["NULL"]
    for i, parameter in enumerate(kernel.params[1:]):
        is_pointer = isinstance(parameter.ty, ir.PointerType)
        # A tensor map is passed to the stub by address, and to the kernel by value.
        is_map = is_pointer and not isinstance(parameter.ty.element_type, ir.PrimType)
        parameters.append(f"{'void*' if is_pointer else 'int64_t'} a{i}")
        addresses.append(f"a{i}" if is_map else f"&a{i}")
    yield f"int {stub_name(kernel)}({', '.join(parameters)}) {{"
    yield f"  return gqa_launch({index}, x, y, z, (void*[]){{{', '.join(addresses)}}});"
    yield "}"
