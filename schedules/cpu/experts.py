"""A mixture of experts: rows are grouped by expert, so each expert's weights are read once."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.ops import Experts, Product
from gqa_compiler.schedules import routing
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.schedules.cpu.simd import Simd
from gqa_compiler.schedules.emit import (
    Memory,
    Variable,
    blocks,
    call,
    function,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)
from gqa_compiler.schedules.floats import widen

_NOT_CHOSEN = -1.0


def experts(
    op: Experts, machine: Machine, up: list[PrimFunc], down: list[PrimFunc]
) -> list[PrimFunc]:
    """The entry function, then the kernels of the two products, which it calls."""
    names = [str(kernels[0].attrs["global_symbol"]) for kernels in (up, down)]
    name = kernel_name("experts", op, machine, names)
    return [function(name, lambda: _experts(op, Simd(machine.lanes), *names)), *up, *down]


class _Layer:
    """Declares the parameters of one product: weights, then biases, stacked by expert."""

    def __init__(self, op: Product, kernel: str) -> None:
        self.op, self.kernel = op, kernel
        self.weights = [Memory.parameter("weights", op.weight_dtype) for _ in range(op.products)]
        self.biases = [Memory.parameter("bias", op.dtype) for _ in range(op.products)]

    def apply(self, expert: Expr, x: Memory, rows: Expr, output: Memory) -> None:
        op = self.op
        own = [w + expert * op.weight_size for w in self.weights] + [
            b + expert * op.width for b in self.biases
        ]
        with host.borrowed_scratch():
            call(self.kernel, x.address, *(memory.address for memory in own), rows, output.address)


def _experts(op: Experts, simd: Simd, up_kernel: str, down_kernel: str) -> None:
    width, dtype = op.up.depth, op.up.dtype
    x, logits = Memory.parameter("x", dtype), Memory.parameter("logits", dtype)
    up, down = _Layer(op.up, up_kernel), _Layer(op.down, down_kernel)
    rows, output = size_parameter("rows"), Memory.parameter("output", dtype)
    shares, members = host.heap(rows * op.count), host.heap(rows, "int64")
    gathered, inner = host.heap(rows * width, dtype), host.heap(rows * op.up.width, dtype)
    results, sums = host.heap(rows * width), host.heap(rows * width)
    with host.parallel(rows, rows * width // host.TASK_ELEMENTS) as row:
        _route(op, simd, logits + row * op.count, shares + row * op.count)
        host.clear(sums + row * width, width)
    with loop(op.count) as expert:
        found = Variable(0)
        with loop(rows) as row, when(shares[row * op.count + expert] != _NOT_CHOSEN):
            members[found.get()] = row
            found.set(found.get() + 1)
        count = let(found.get())
        with when(count > 0):
            tasks = let(count * width // host.TASK_ELEMENTS)
            with host.parallel(count, tasks) as i:
                host.copy(gathered + i * width, x + members[i] * width, width)
            up.apply(expert, gathered, count, inner)
            down.apply(expert, inner, count, results)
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


def _route(op: Experts, simd: Simd, logits: Memory, shares: Memory) -> None:
    """Each chosen expert's softmax share."""
    with loop(op.count) as expert:
        shares[expert] = tirx.const(_NOT_CHOSEN)

    def logit(expert: Expr) -> Expr:
        return widen(logits[expert], logits.dtype)

    peak = Variable(logit(let(0)))
    with loop(op.count) as expert:
        peak.set(tirx.Max(logit(expert), peak.get()))

    def weight(expert: Expr) -> Expr:
        return simd.first(simd.exp2(simd.splat(routing.log2_weight(logit(expert), peak.get()))))

    with loop(op.chosen):
        best = Variable(-1)
        with loop(op.count) as expert, when(shares[expert] == _NOT_CHOSEN):
            leader = logit(tirx.max(best.get(), 0))
            leads = routing.outranks(logit(expert), expert, leader, best.get())
            best.set(tirx.Select(tirx.any(best.get() < 0, leads), expert, best.get()))
        shares[best.get()] = weight(let(best.get()))
    total = Variable(tirx.const(0.0))
    with (
        loop(op.count) as expert,
        when(shares[expert] != _NOT_CHOSEN if op.normalize else tirx.const(True)),
    ):
        total.set(total.get() + weight(expert))
    with loop(op.count) as expert, when(shares[expert] != _NOT_CHOSEN):
        shares[expert] = shares[expert] / total.get()
