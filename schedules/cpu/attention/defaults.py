"""The buckets and knobs that serve when nothing was tuned."""

from __future__ import annotations

from gqa_compiler.attention.buckets import Bucket
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.schedules.cpu.attention.decode import DecodeKnobs
from gqa_compiler.schedules.cpu.attention.prefill import PrefillKnobs
from gqa_compiler.schedules.cpu.machine import Machine

Knobs = DecodeKnobs | PrefillKnobs


def default_schedule(spec: AttentionSpec, machine: Machine) -> list[tuple[Bucket, Knobs]]:
    schedule = [(Bucket("decode", tokens=1), knobs_for_rows(spec, machine, spec.group))]
    for name, rows in [("short chunk", machine.lanes), ("chunk", 2 * machine.lanes)]:
        if (tokens := rows // spec.group) > 1:
            schedule.append((Bucket(name, tokens), knobs_for_rows(spec, machine, rows)))
    return [*schedule, (Bucket("prefill"), knobs_for_rows(spec, machine, 1 << 20))]


def knobs_for_rows(spec: AttentionSpec, machine: Machine, rows: int) -> Knobs:
    """Knobs for calls with this many (token, query head) rows for each key/value head."""
    if rows <= min(machine.accumulators // 2, machine.lanes * 3 // 4):
        return _decode_knobs(spec, machine, rows)
    vectors = min(-(-rows // machine.lanes), machine.registers // 8)
    scalars = min(machine.accumulators // vectors, 16)
    return PrefillKnobs(vectors, scalars, scalars, qk_steps=64 // scalars)


def _decode_knobs(spec: AttentionSpec, machine: Machine, rows: int) -> DecodeKnobs:
    most = machine.accumulators // rows
    vectors = machine.padded(spec.head_size) // machine.lanes
    passes = -(-vectors // min(most, 8))
    return DecodeKnobs(rows, qk_keys=4 if most >= 4 else 2, pv_vectors=-(-vectors // passes))
