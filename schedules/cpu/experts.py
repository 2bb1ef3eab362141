"""A mixture of experts: rows are grouped by expert, so each expert's weights are read once."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ir.ops.experts import Experts
from gqa_compiler.schedules.common import routing
from gqa_compiler.schedules.common.emit import (
    Memory,
    Variable,
    blocks,
    call,
    function,
    kernel_name,
    let,
    loop,
    when,
)
from gqa_compiler.schedules.common.floats import widen
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.simd import Simd


@kernel_for(Experts, "cpu")
def experts(op: Experts, codegen: Codegen) -> list[PrimFunc]:
    """The entry function, then the kernels of the two products, which it calls."""
    (machine,), up, down = codegen.machines, codegen.kernel(op.up), codegen.kernel(op.down)
    names = [str(kernels[0].attrs["global_symbol"]) for kernels in (up, down)]
    name = kernel_name("experts", op, machine, names)
    return [function(name, lambda: _experts(op, Simd(machine.lanes), *names)), *up, *down]


def _experts(op: Experts, simd: Simd, up_kernel: str, down_kernel: str) -> None:
    width, dtype, given = op.up.depth, op.up.dtype, Parameters(op)
    x, logits, rows, output = (given[name] for name in ("x", "logits", "rows", "output"))

    def apply(name: str, kernel: str, expert: Expr, x: Memory, rows: Expr, result: Memory) -> None:
        layer = getattr(op, name)
        own = [weights + expert * layer.weight_size for weights in given.named(f"{name}_weights")]
        own += [bias + expert * layer.width for bias in given.named(f"{name}_operand")]
        with host.borrowed_scratch():
            call(kernel, x.address, *(memory.address for memory in own), rows, result.address)

    shares, members = host.heap(rows * op.count), host.heap(rows, "int64")
    picked = host.heap(rows * op.count, "int32")
    gathered, inner = host.heap(rows * width, dtype), host.heap(rows * op.up.width, dtype)
    results, sums = host.heap(rows * width), host.heap(rows * width)
    with host.parallel(rows, rows * width // host.TASK_ELEMENTS) as row:
        own = let(row * op.count)
        _route(op, simd, logits + row * op.router_width, picked + own, shares + own)
        host.clear(sums + row * width, width)
    with loop(op.count) as expert:
        found = Variable(0)
        with loop(rows) as row, when(picked[row * op.count + expert] != 0):
            members[found.get()] = row
            found.set(found.get() + 1)
        count = let(found.get())
        with when(count > 0):
            tasks = let(count * width // host.TASK_ELEMENTS)
            with host.parallel(count, tasks) as i:
                host.copy(gathered + i * width, x + members[i] * width, width)
            apply("up", up_kernel, expert, gathered, count, inner)
            apply("down", down_kernel, expert, inner, count, results)
            with host.parallel(count, tasks) as i:
                total = sums + members[i] * width
                share = let(simd.splat(shares[members[i] * op.count + expert]))
                for at, live in blocks(width, simd.lanes):
                    value = simd.fma(
                        simd.load(results, i * width + at, live), share, simd.load(total, at, live)
                    )
                    simd.store(total, at, value, live)
    with host.parallel(rows, rows * width // host.TASK_ELEMENTS) as row:
        simd.convert(output + row * width, sums + row * width, let(width))


def _route(op: Experts, simd: Simd, logits: Memory, picked: Memory, shares: Memory) -> None:
    """Marks the chosen experts, and finds their shares."""
    with loop(op.count) as expert:
        picked[expert] = tirx.const(0, "int32")

    def logit(expert: Expr) -> Expr:
        return widen(logits[expert], logits.dtype)

    peak = Variable(logit(let(0)))
    with loop(op.count) as expert:
        peak.set(tirx.Max(logit(expert), peak.get()))

    def weight(expert: Expr) -> Expr:
        if op.given_shares:
            return logit(op.count + expert)
        return simd.first(simd.exp2(simd.splat(routing.log2_weight(logit(expert), peak.get()))))

    with loop(op.chosen):
        best = Variable(-1)
        with loop(op.count) as expert, when(picked[expert] == 0):
            leader = logit(tirx.max(best.get(), 0))
            leads = routing.outranks(logit(expert), expert, leader, best.get())
            best.set(tirx.Select(tirx.any(best.get() < 0, leads), expert, best.get()))
        picked[best.get()] = tirx.const(1, "int32")
        shares[best.get()] = weight(let(best.get()))
    if op.given_shares and not op.normalize:
        return
    total = Variable(tirx.const(0.0))
    with (
        loop(op.count) as expert,
        when(picked[expert] != 0 if op.normalize else tirx.const(True)),
    ):
        total.set(total.get() + weight(expert))
    with loop(op.count) as expert, when(picked[expert] != 0):
        shares[expert] = routing.normalized(shares[expert], total.get())
