"""Linear attention. A task takes one state through its sequence, with lanes along the columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.linear import Chunk, Pair, Transition, decay_factor, longest_chunk
from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.ir.ops.stateful import LinearAttention
from gqa_compiler.schedules.common.buckets import first_bucket
from gqa_compiler.schedules.common.emit import (
    Index,
    Memory,
    Variable,
    blocks,
    function,
    kernel_name,
    let,
    loop,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, Schedule, kernel_for
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import TokenSpan, sequence_count
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.schedules.cpu.simd import Simd
from gqa_compiler.schedules.cpu.states import prepare_states
from gqa_compiler.support.buckets import Bucket


@dataclass(frozen=True)
class RecurrenceKnobs:
    chunk: int  # tokens for each pass over the state
    vectors: int  # in a panel of the state's columns


def most_vectors(spec: LinearAttentionSpec, machine: Machine, chunk: int) -> int:
    """Each probe has a register for each of them."""
    fitting = machine.accumulators // len(Chunk(spec, chunk).probes)
    return min(fitting, machine.padded(spec.value_size) // machine.lanes)


def default_schedule(spec: LinearAttentionSpec, machine: Machine) -> Schedule:
    def knobs(wanted: int) -> RecurrenceKnobs:
        chunks = range(longest_chunk(spec, wanted), 0, -1)
        chunk = next((n for n in chunks if most_vectors(spec, machine, n)), 1)
        vectors = max(most_vectors(spec, machine, chunk), 1)
        return RecurrenceKnobs(chunk, 1 << (vectors.bit_length() - 1))

    return [(Bucket("decode", tokens=1), knobs(1)), (Bucket("prefill"), knobs(4))]


@kernel_for(LinearAttention, "cpu")
def linear_attention(op: LinearAttention, codegen: Codegen) -> list[PrimFunc]:
    spec, (machine,) = op.spec, codegen.machines
    schedule, state_size = (
        codegen.schedules(spec.evenly_packed)[machine],
        math.prod(spec.state_shape),
    )

    def body() -> None:
        given = Parameters(op)
        prepare_states(given, state_size)
        work = given["tokens"] * state_size // host.TASK_ELEMENTS
        with host.parallel(sequence_count(given) * spec.heads, work) as task:
            span = TokenSpan(given, let(task // spec.heads), state_size)
            run = partial(_Task, spec, Simd(machine.lanes), given, span, let(task % spec.heads))
            first_bucket(schedule, (span.length, None, None), lambda knobs: run(knobs).run())

    return [function(kernel_name("linear_attention", op, machine, schedule), body)]


class _Task:
    def __init__(
        self,
        spec: LinearAttentionSpec,
        simd: Simd,
        given: Parameters,
        span: TokenSpan,
        head: Expr,
        knobs: RecurrenceKnobs,
    ) -> None:
        self.spec, self.simd, self.given, self.span, self.head = spec, simd, given, span, head
        self.chunk, self.panel = knobs.chunk, knobs.vectors * simd.lanes
        self.stored = (span.state + head * (spec.key_size * spec.value_size)).rebased()
        # Otherwise it is copied into float32 panels, each of which fits the first-level cache.
        self.is_direct = (knobs.chunk, spec.state_dtype, spec.value_major) == (1, "float32", False)
        padded = -(-spec.value_size // self.panel) * self.panel
        self.working = self.stored if self.is_direct else host.stack(spec.key_size * padded)
        self.stride = spec.value_size if self.is_direct else self.panel

    def run(self) -> None:
        first, length = self.span.first, self.span.length
        if not self.is_direct:
            self._convert(inward=True)
        whole = let(length // self.chunk)
        with loop(whole) as index:
            self._advance(Chunk(self.spec, self.chunk), let(first + index * self.chunk))
        if self.chunk > 1:
            with loop(length - whole * self.chunk) as index:
                self._advance(Chunk(self.spec, 1), let(first + whole * self.chunk + index))
        if not self.is_direct:
            self._convert(inward=False)

    def _panel_at(self, column: Index) -> Memory:
        return self.working + column * (1 if self.is_direct else self.spec.key_size)

    def _convert(self, *, inward: bool) -> None:
        """Between the stored state and the panels, in tiles."""
        spec, simd, lanes = self.spec, self.simd, self.simd.lanes
        for start, width in blocks(spec.value_size, self.panel):
            for row, rows in blocks(spec.key_size, lanes if spec.value_major else 1):
                for at, columns in blocks(width, lanes):
                    panel = self._panel_at(start) + (row * self.stride + at)
                    ours = panel, self.stride, rows, columns
                    place = self.stored + (row * spec.value_size + start + at)
                    theirs = place, spec.value_size, rows, columns
                    if spec.value_major:
                        place = self.stored + ((start + at) * spec.key_size + row)
                        theirs = place, spec.key_size, columns, rows
                    memory, stride, count, live = theirs if inward else ours
                    tile = [simd.load(memory, i * stride, live) for i in range(count)]
                    if spec.value_major:
                        tile = simd.transposed([*tile, *[simd.zero] * (lanes - count)])
                    memory, stride, count, live = ours if inward else theirs
                    for i in range(count):
                        simd.store(memory, i * stride, tile[i], live)

    def _part(self, name: str, token: Index) -> Memory:
        tensor, offset = self.spec.place(name, token, self.head)
        memory: Memory = self.given[tensor]
        return (memory + offset).rebased()

    def _advance(self, chunk: Chunk, first: Expr) -> None:
        spec, simd = self.spec, self.simd

        def each(name: str) -> list[Memory]:
            return [self._part(name, first + token) for token in range(chunk.tokens)]

        def gates(name: str, present: bool) -> list[Expr]:
            return [let(simd.splat(memory[0])) for memory in each(name)] if present else []

        rows = each("key")
        rows += [query + g * spec.key_size for query in each("query") for g in range(spec.group)]
        log_decays, betas = gates("decay", spec.decay == "per_head"), gates("beta", spec.delta)
        transition = Transition(simd, chunk, self._dots(chunk, rows), log_decays, betas)
        decays = self._channel_decays(first) if spec.decay == "per_channel" else None
        values, outputs = each("value"), each("output")
        for start, width in blocks(spec.value_size, self.panel):
            panel, spans = self._panel_at(start).rebased(), simd.spans(width)
            products = [{row: Variable(simd.zero) for row in chunk.probes} for _ in spans]
            with loop(spec.key_size) as channel:
                held = self._held(panel, channel, spans, decays)
                for row in chunk.probes:
                    factor = let(simd.splat(rows[row][channel]))
                    for sums, vector in zip(products, held, strict=True):
                        simd.accumulate(sums[row], factor, vector)
            writes = []
            for sums, (at, live) in zip(products, spans, strict=True):
                results, written = transition.column(
                    {row: total.get() for row, total in sums.items()},
                    [simd.load(value, start + at, live) for value in values],
                )
                writes.append(written)
                for output, group in zip(outputs, results, strict=True):
                    for g, result in enumerate(group):
                        simd.store(output, g * spec.value_size + start + at, result, live)
            with loop(spec.key_size) as channel:
                keys = [let(simd.splat(key[channel])) for key in rows[: chunk.tokens]]
                held = self._held(panel, channel, spans, decays)
                for vector, written, (at, live) in zip(held, writes, spans, strict=True):
                    vector = vector * transition.kept
                    for key, write in zip(keys, written, strict=True):
                        vector = simd.fma(key, write, vector)
                    simd.store(panel, channel * self.stride + at, vector, live)

    def _held(
        self, panel: Memory, channel: Expr, spans: list[tuple[int, int]], decays: Memory | None
    ) -> list[Expr]:
        vectors = [self.simd.load(panel, channel * self.stride + at, live) for at, live in spans]
        return [let(x if decays is None else x * self.simd.splat(decays[channel])) for x in vectors]

    def _dots(self, chunk: Chunk, rows: list[Memory]) -> dict[Pair, Expr]:
        simd = self.simd
        sums = {pair: Variable(simd.zero) for pair in chunk.pairs}
        for at, live in blocks(self.spec.key_size, simd.lanes):
            vectors = [let(simd.load(row, at, live)) for row in rows]
            for (a, b), total in sums.items():
                simd.accumulate(total, vectors[a], vectors[b])
        return {pair: simd.across(total.get(), tirx.Add) for pair, total in sums.items()}

    def _channel_decays(self, token: Expr) -> Memory:
        simd, logs, decays = self.simd, self._part("decay", token), host.stack(self.spec.key_size)
        for at, live in blocks(self.spec.key_size, simd.lanes):
            simd.store(decays, at, decay_factor(simd, simd.load(logs, at, live)), live)
        return decays
