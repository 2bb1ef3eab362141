"""The passes from an imported graph to a list of kernel calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tvm import IRModule
from tvm.ir.transform import Pass
from tvm.relax import transform

from gqa_compiler.ir.program import Program
from gqa_compiler.passes.annotate_patterns import annotate_patterns
from gqa_compiler.passes.check_kernel_types import CheckKernelTypes
from gqa_compiler.passes.fuse_epilogues import fuse_epilogues
from gqa_compiler.passes.fuse_ops import fuse_ops
from gqa_compiler.passes.legalize_ops import LegalizeOps
from gqa_compiler.passes.lower_to_kernels import lower_to_kernels
from gqa_compiler.passes.match_linear import match_linear
from gqa_compiler.passes.narrow_product_inputs import NarrowProductInputs
from gqa_compiler.passes.pack_weights import pack_weights
from gqa_compiler.passes.select_last_token import select_last_token
from gqa_compiler.passes.widen_halves import WidenHalves
from gqa_compiler.targets.common.backend import Backend

Step = Callable[[Program], IRModule]


def passes(backend: Backend) -> list[tuple[str, Step]]:
    return [
        ("import", lambda program: program.module),
        ("canonicalize", _stock(transform.CanonicalizeBindings())),
        # The operators that have kernels of our own.
        ("match_linear", match_linear),
        ("widen_halves", _stock(WidenHalves())),
        ("fuse_epilogues", fuse_epilogues),
        ("select_last_token", select_last_token),
        ("narrow_product_inputs", _stock(NarrowProductInputs(backend.multiplies_halves))),
        ("pack_weights", partial(pack_weights, backend=backend)),
        # Everything else.
        ("legalize_ops", _stock(LegalizeOps())),
        ("check_loop_types", _stock(CheckKernelTypes())),
        ("annotate_patterns", annotate_patterns),
        ("fuse_ops", fuse_ops),
        ("fuse_tir", _stock(transform.FuseTIR())),
        # Only this step generates code for the target.
        ("lower_to_kernels", partial(lower_to_kernels, backend=backend)),
        ("check_kernel_types", _stock(CheckKernelTypes())),
    ]


def _stock(tvm_pass: Pass) -> Step:
    return lambda program: tvm_pass(program.module)


def lower(program: Program, backend: Backend, dump_ir: Path | None = None) -> Program:
    for number, (name, step) in enumerate(passes(backend)):
        program = replace(program, module=step(program))
        if dump_ir is not None:
            dump_ir.mkdir(parents=True, exist_ok=True)
            (dump_ir / f"{number:02}_{name}.py").write_text(
                program.module.script(), encoding="utf-8"
            )
    return program
