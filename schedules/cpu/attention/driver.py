"""The whole operator: check the lengths, update the cache, and run the bucket's tiled kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import PrimFunc

from gqa_compiler.attention import lengths as length_rules
from gqa_compiler.attention import mask, rotary
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir.ops.attention import Attention
from gqa_compiler.schedules.common.buckets import first_bucket
from gqa_compiler.schedules.common.emit import (
    Memory,
    Variable,
    call,
    choose,
    function,
    i64,
    kernel_name,
    let,
    loop,
    size_parameter,
    when,
)
from gqa_compiler.schedules.common.kernel_table import Codegen, kernel_for
from gqa_compiler.schedules.cpu import host
from gqa_compiler.schedules.cpu.attention import tasks
from gqa_compiler.schedules.cpu.attention.cache_update import (
    AppendKnobs,
    announce_shifts,
    append,
    carry_over,
)
from gqa_compiler.schedules.cpu.attention.defaults import Knobs
from gqa_compiler.schedules.cpu.attention.operands import Cache, Operands
from gqa_compiler.schedules.cpu.attention.qk_output import write_qk_output
from gqa_compiler.schedules.cpu.machine import Machine
from gqa_compiler.support.buckets import Bucket

_SUBJECT = "GroupQueryAttention"


def attention(
    spec: AttentionSpec,
    machine: Machine,
    schedule: Sequence[tuple[Bucket, Knobs]],
    append_knobs: AppendKnobs,
) -> list[PrimFunc]:
    """The entry function, then one function for each distinct set of knobs.

    The first bucket that holds the call's shape runs; the last one takes all that remain.
    """
    names = {knobs: kernel_name("attend", spec, machine, knobs) for _, knobs in schedule}
    choices = [(bucket, names[knobs]) for bucket, knobs in schedule]
    name = kernel_name("attention", spec, machine, choices, append_knobs)
    return [
        function(name, partial(_entry, spec, machine, choices, append_knobs)),
        *(function(name, partial(_tiled, spec, machine, knobs)) for knobs, name in names.items()),
    ]


def _tiled(spec: AttentionSpec, machine: Machine, knobs: Knobs) -> None:
    operands = Operands(spec, machine)
    keys, values = (Memory.parameter(name, spec.cache_dtype) for name in ("keys", "values"))
    rows, staged = size_parameter("rows"), size_parameter("staged")
    recorded = Memory.parameter("recorded", "float32") if spec.qk_output != "none" else None
    cache = Cache(operands, keys, values, rows, staged > 0)
    tasks.attend(cache, recorded, knobs.rows(machine), knobs.tasks_per_thread, knobs.block)


def _entry(
    spec: AttentionSpec,
    machine: Machine,
    choices: Sequence[tuple[Bucket, str]],
    append_knobs: AppendKnobs,
) -> None:
    operands = Operands(spec, machine)
    tensors, sizes = operands.tensors, operands.sizes
    longest = _check(operands)
    past_rows = sizes.get("past_rows", i64(0))
    present_rows = let(length_rules.present_rows(spec, past_rows, sizes["total"]))
    present = Cache(
        operands, tensors["present_key"], tensors["present_value"], present_rows, tirx.const(False)
    )
    working, moves = _working_cache(present)
    if spec.has_past:
        past = Cache(
            operands, tensors["past_key"], tensors["past_value"], past_rows, tirx.const(True)
        )
        separate = [
            past.keys.number != working.keys.number,
            past.values.number != working.values.number,
        ]
        if spec.window_cache:
            with when(tirx.Not(working.before_append)):
                announce_shifts(present, past)
        with when(tirx.any(moves, *separate)):
            carry_over(working, past, appended=False)
    else:
        carry_over(working, None, appended=False)
    append(working, append_knobs)

    arguments = [*operands.arguments, working.keys.address, working.values.address]
    arguments += [working.rows, choose(working.before_append, 1, 0)]
    if spec.qk_output != "none":
        recorded = tensors["output_qk"]
        if spec.dtype != "float32":
            count = operands.batch * spec.heads * operands.sequence * sizes["total"]
            recorded = host.heap(count)
        arguments.append(recorded.address)
    shape = operands.sequence, longest, operands.batch
    first_bucket(choices, shape, lambda name: call(name, *arguments))
    if spec.qk_output != "none":
        write_qk_output(operands, recorded)
    if spec.window_cache:
        with when(working.before_append):
            announce_shifts(present, past)
            carry_over(present, working, appended=True)


def _check(operands: Operands) -> Expr:
    """Refuses bad lengths and positions before anything is written. Returns the longest entry."""
    spec, sizes = operands.spec, operands.sizes
    host.require(length_rules.call_faults(spec, sizes) + rotary.shape_faults(spec, sizes), _SUBJECT)
    longest = Variable(0)
    with loop(operands.batch) as entry:
        lengths = operands.lengths(entry)
        host.require(length_rules.entry_faults(spec, sizes, entry, lengths), _SUBJECT)
        longest.set(tirx.max(longest.get(), lengths.total))
        if spec.rotary_size:
            with loop(lengths.new) as token:
                row = operands.table_row(entry, lengths, token)
                host.require([rotary.row_fault(sizes, entry, row)], _SUBJECT)
    return let(longest.get())


def _working_cache(present: Cache) -> tuple[Cache, Expr]:
    """The cache that the tiled kernel reads, and whether any of its rows must shift.

    It is the present, unless a chunk would push keys that it needs out of a window cache.
    """
    operands = present.operands
    spec = operands.spec
    if not spec.window_cache:
        return present, tirx.const(False)
    staged, shifts = Variable(tirx.const(False)), Variable(tirx.const(False))
    with loop(operands.batch) as entry:
        lengths = operands.lengths(entry)
        oldest = present.oldest(lengths)
        needed = mask.visible_keys(spec, lengths.past, lengths.total).start
        staged.set(tirx.any(staged.get(), needed < oldest))
        before = length_rules.oldest_position(spec, lengths.past, present.rows)
        shifts.set(tirx.any(shifts.get(), before != oldest))
    is_staged = let(staged.get())
    rows = choose(is_staged, present.rows + operands.sequence, present.rows)
    count = choose(is_staged, operands.batch * spec.kv_heads * rows * spec.cache_width, 0)
    stage = host.heap(2 * count, spec.cache_dtype)
    keys = stage.unless(tirx.Not(is_staged), present.keys)
    values = (stage + count).unless(tirx.Not(is_staged), present.values)
    return Cache(operands, keys, values, rows, is_staged), shifts.get()


@kernel_for(Attention, "cpu")
def _generate(op: Attention, codegen: Codegen) -> list[PrimFunc]:
    ((machine, schedule),) = codegen.schedules(op.spec).items()
    return attention(op.spec, machine, schedule, AppendKnobs())
