"""Groups neighbouring ordinary operators, a few to a kernel."""

from __future__ import annotations

from tvm import IRModule, relax
from tvm.ir.transform import PassContext

from gqa_compiler.ir.program import Program

# A kernel has a fixed number of scratch buffers, and each operator may need one.
_MOST_OPERATORS = 8


def fuse_ops(program: Program) -> IRModule:
    with PassContext(config={"relax.FuseOps.max_depth": _MOST_OPERATORS}):
        return relax.transform.FuseOps()(program.module)
