"""Linear attention. A block takes some columns of one state through its sequence, in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention.arithmetic import Arithmetic
from gqa_compiler.attention.linear import Chunk, Transition, decay_factor, longest_chunk
from gqa_compiler.attention.linear_spec import LinearAttentionSpec
from gqa_compiler.ir.ops.stateful import LinearAttention
from gqa_compiler.schedules.common.buckets import first_bucket
from gqa_compiler.schedules.common.emit import Index, Memory, kernel_name, let, when
from gqa_compiler.schedules.common.floats import narrow
from gqa_compiler.schedules.common.kernel_table import Schedule
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import mean_length, sequence_count
from gqa_compiler.schedules.gpu import states, threads
from gqa_compiler.schedules.gpu.launch import Launcher, host_function
from gqa_compiler.schedules.gpu.threads import BLOCK, THREAD, Registers, Shared, f32, i32
from gqa_compiler.support.buckets import Bucket
from gqa_compiler.support.errors import GqaError

_ROW_GAP = 4  # after each staged row, so that the rows start in different banks


@dataclass(frozen=True)
class RecurrenceKnobs:
    chunk: int  # tokens between two updates of the state
    columns: int  # of a block
    slices: int  # threads that share a column's rows


@dataclass(frozen=True)
class Layout:
    spec: LinearAttentionSpec
    knobs: RecurrenceKnobs

    @property
    def chunk(self) -> Chunk:
        return Chunk(self.spec, self.knobs.chunk)

    @property
    def threads(self) -> int:
        return self.knobs.columns * self.knobs.slices

    @property
    def blocks(self) -> int:
        """For one state."""
        return -(-self.spec.value_size // self.knobs.columns)

    @property
    def held(self) -> int:
        """A thread's rows of the state."""
        return -(-self.spec.key_size // self.knobs.slices)

    @property
    def row_stride(self) -> int:
        return self.held * self.knobs.slices + _ROW_GAP

    @property
    def staged_rows(self) -> int:
        return self.chunk.rows + (self.spec.decay == "per_channel")

    @property
    def dots(self) -> int:
        """Of each row with each key, and with itself."""
        return self.chunk.rows * (self.knobs.chunk + 1)

    @property
    def sums(self) -> int:
        """The dots, then the product of each probe with each column."""
        return self.dots + len(self.chunk.probes) * self.knobs.columns

    @property
    def shared_bytes(self) -> int:
        return 4 * (self.staged_rows * self.row_stride + self.sums * (self.knobs.slices + 1))


def default_schedule(spec: LinearAttentionSpec, most_bytes: int) -> Schedule:
    slices = min(1 << (-(-spec.key_size // 16) - 1).bit_length(), 8)

    def knobs(chunk: int, threads: int) -> RecurrenceKnobs:
        widest = min(threads // slices, 1 << (spec.value_size - 1).bit_length())
        for tokens in range(longest_chunk(spec, chunk), 0, -1):
            for columns in (widest >> k for k in range(widest.bit_length() if tokens == 1 else 1)):
                option = RecurrenceKnobs(tokens, columns, slices)
                if Layout(spec, option).shared_bytes <= most_bytes:
                    return option
        raise GqaError(
            f"Linear attention with {spec.group} queries of size {spec.key_size} for each state "
            f"needs more than this target's {most_bytes} bytes of shared memory."
        )

    return [(Bucket("decode", tokens=1), knobs(1, 256)), (Bucket("prefill"), knobs(4, 128))]


def _one_machine(schedules: Mapping[Any, Schedule], shape: Any, run: Callable[..., None]) -> None:
    ((machine, schedule),) = schedules.items()
    first_bucket(schedule, shape, partial(run, machine))


def linear_attention(
    op: LinearAttention,
    arithmetic: Arithmetic,
    schedules: Mapping[Any, Schedule],
    dispatch: Callable[..., None] = _one_machine,
) -> list[PrimFunc]:
    """`dispatch` picks the machine and the bucket, and calls a function with it and the knobs."""

    def on_host(launch: Launcher) -> None:
        given = Parameters(op)
        states.carry_over(launch, given, math.prod(op.spec.state_shape))

        def run(_: object, knobs: RecurrenceKnobs) -> None:
            layout, name = Layout(op.spec, knobs), kernel_name("recurrence", op, knobs)
            kernel = threads.kernel(name, layout.threads, partial(_run, op, layout, arithmetic))
            launch(kernel, [sequence_count(given) * op.spec.heads * layout.blocks], *given.values())

        dispatch(schedules, (mean_length(given), None, None), run)

    return host_function(kernel_name("linear_attention", op, schedules), on_host)


def _run(op: LinearAttention, layout: Layout, arithmetic: Arithmetic) -> None:
    block, tokens = _Block(Parameters(op), layout, arithmetic), layout.knobs.chunk
    for row, offset in block.own_elements():
        block.state[row] = states.starting_value(block.span, offset)
    with threads.loop((block.span.length + tokens - 1) // tokens) as index:
        block.advance(let(index * tokens))
    with states.unless_refused():
        for row, offset in block.own_elements():
            block.span.state[offset] = narrow(block.state[row], op.spec.state_dtype)


def _shares(count: int, step: int, first: Expr) -> Iterator[Expr]:
    for start in range(0, count, step):
        with when(first < count - start):
            yield let(first + start)


class _Block:
    def __init__(self, given: Parameters, layout: Layout, arithmetic: Arithmetic) -> None:
        self.given, self.layout, self.arithmetic, self.spec = given, layout, arithmetic, layout.spec
        knobs, spec = layout.knobs, layout.spec
        self.rows = Shared.of(layout.staged_rows * layout.row_stride, "float32")
        self.partials = Shared.of(layout.sums * knobs.slices, "float32")
        self.sums = Shared.of(layout.sums, "float32")
        threads.await_inputs()
        state = let(BLOCK[0] // layout.blocks)
        self.span = states.checked_span(given, state // spec.heads, math.prod(spec.state_shape))
        self.head = let(state % spec.heads)
        self.lane, self.slice = let(THREAD % knobs.columns), let(THREAD // knobs.columns)
        self.column = let(BLOCK[0] % layout.blocks * knobs.columns + self.lane)
        self.first_row = let(self.slice * layout.held)
        self.state = Registers(layout.held, initial=f32(0.0))

    def own_elements(self) -> Iterator[tuple[int, Expr]]:
        """Each register's number, and its offset in the sequence's state."""
        spec, layout = self.spec, self.layout
        down, across = (1, spec.key_size) if spec.value_major else (spec.value_size, 1)
        first = self.head * (spec.key_size * spec.value_size) + self.column * across
        with when(self.column < spec.value_size):
            first = let(first + self.first_row * down)
            for row in range(layout.held):
                if (layout.knobs.slices - 1) * layout.held + row < spec.key_size:
                    yield row, first + row * down
                else:
                    with when(self.first_row + row < spec.key_size):
                        yield row, first + row * down

    def _part(self, name: str, token: Expr) -> Memory:
        tensor, offset = self.spec.place(name, self.span.first + token, self.head)
        memory: Memory = self.given[tensor]
        return memory + offset

    def _read(self, name: str, token: Expr, at: Index = 0, size: int = 1, skip: int = 0) -> Expr:
        """Zero past the row's end or the sequence's, where a token thus changes nothing."""
        last = self.span.length - 1
        value = let(self._part(name, tirx.min(token, last))[skip + tirx.min(at, size - 1)])
        is_inside = tirx.all(token <= last, i32(at) < size)
        return let(tirx.Select(is_inside, value, f32(0.0)))

    def _staged(self, row: Index, channel: int) -> Expr:
        return self.rows[row * self.layout.row_stride + self.first_row + channel]

    def advance(self, first: Expr) -> None:
        spec, layout, chunk = self.spec, self.layout, self.layout.chunk
        tokens = [first + i for i in range(chunk.tokens)]
        values = [self._read("value", t, self.column, spec.value_size) for t in tokens]
        log_decays = [self._read("decay", t) for t in tokens if spec.decay == "per_head"]
        betas = [self._read("beta", t) for t in tokens if spec.delta]
        self._stage(tokens)
        threads.sync_block()
        if spec.decay == "per_channel":
            for row in range(layout.held):
                self.state[row] = self.state[row] * self._staged(chunk.rows, row)
        self._multiply()
        dots = {
            (a, b): let(self.sums[a * (chunk.tokens + 1) + (chunk.tokens if a == b else b)])
            for a, b in chunk.pairs
        }
        products = {row: self.sums[self._product_at(i)] for i, row in enumerate(chunk.probes)}
        transition = Transition(self.arithmetic, chunk, dots, log_decays, betas)
        outputs, writes = transition.column(products, values)
        for i, (token, group) in enumerate(zip(tokens, outputs, strict=True)):
            is_own = self.slice == i % layout.knobs.slices
            with when(tirx.all(is_own, token < self.span.length, self.column < spec.value_size)):
                for g, result in enumerate(group):
                    self._part("output", token)[g * spec.value_size + self.column] = result
        for row in range(layout.held):
            added = (self._staged(key, row) * write for key, write in enumerate(writes))
            self.state[row] = sum(added, self.state[row] * transition.kept)
        threads.sync_block()

    def _stage(self, tokens: list[Expr]) -> None:
        spec, layout, size = self.spec, self.layout, self.spec.key_size
        for channel in _shares(layout.row_stride - _ROW_GAP, layout.threads, THREAD):
            rows = [self._read("key", token, channel, size) for token in tokens]
            for token in tokens:
                rows += [
                    self._read("query", token, channel, size, g * size) for g in range(spec.group)
                ]
            if spec.decay == "per_channel":
                log_decay = self._read("decay", tokens[0], channel, size)
                rows.append(decay_factor(self.arithmetic, log_decay))
            for row, value in enumerate(rows):
                self.rows[row * layout.row_stride + channel] = value

    def _product_at(self, probe: int) -> Expr:
        return self.layout.dots + probe * self.layout.knobs.columns + self.lane

    def _multiply(self) -> None:
        """Fills the sums: each slice over its own channels, and then all slices together."""
        layout, chunk, own = self.layout, self.layout.chunk, self.slice * self.layout.sums

        def summed(terms: Iterator[Expr]) -> Expr:
            return sum(terms, next(terms))

        for i, row in enumerate(chunk.probes):
            terms = (self._staged(row, k) * held for k, held in enumerate(self.state))
            self.partials[own + self._product_at(i)] = summed(terms)
        for dot in _shares(layout.dots, layout.knobs.columns, self.lane):
            a, key = let(dot // (chunk.tokens + 1)), dot % (chunk.tokens + 1)
            b = let(tirx.Select(key < chunk.tokens, key, a))
            terms = (self._staged(a, k) * self._staged(b, k) for k in range(layout.held))
            self.partials[own + dot] = summed(terms)
        threads.sync_block()
        for at in _shares(layout.sums, layout.threads, THREAD):
            terms = (self.partials[k * layout.sums + at] for k in range(layout.knobs.slices))
            self.sums[at] = summed(terms)
        threads.sync_block()
