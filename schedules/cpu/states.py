"""What comes before the tasks of any operator with a state."""

from __future__ import annotations

from tvm import tirx

from gqa_compiler.schedules.common.emit import loop, when
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.schedules.common.sequences import SUBJECT, TokenSpan, sequence_count
from gqa_compiler.schedules.cpu import host


def prepare_states(given: Parameters, state_size: int) -> None:
    """Checks the sequences, and leaves in present_state what each starts from."""
    with loop(sequence_count(given)) as index:
        host.require(TokenSpan(given, index, state_size).faults, SUBJECT)
    past, present = given["past_state"], given["present_state"]
    with when(past.number != present.number):
        host.copy(present, past, given["states"] * state_size)
    if "state_slots" in given:
        with loop(sequence_count(given)) as index:
            span = TokenSpan(given, index, state_size)
            with when(span.is_new):
                host.clear(span.state, state_size)
            with when(tirx.all(tirx.Not(span.is_new), span.source.number != span.state.number)):
                host.copy(span.state, span.source, state_size)
