"""The sequences in a call of an operator with a state, under each packing."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.schedules.common.emit import Memory, i64, let
from gqa_compiler.schedules.common.parameters import Parameters
from gqa_compiler.support.faults import Fault

SUBJECT = "A recurrent layer"


def sequence_count(given: Parameters) -> Expr:
    return given["bounds"] - 1 if "bounds" in given else given["states"]


def mean_length(given: Parameters) -> Expr:
    """Rounded up. It picks the bucket where the lengths themselves cannot be seen."""
    count = tirx.max(sequence_count(given), 1)
    return let((given["tokens"] + count - 1) // count)


class TokenSpan:
    """One sequence. Whatever the inputs hold, its tokens and its state are inside their tensors."""

    def __init__(self, given: Parameters, index: Expr, state_size: int) -> None:
        tokens, states, slot = given["tokens"], given["states"], i64(index)
        self.faults: list[Fault] = []
        if "cumulative_lengths" in given:
            start, stop = (let(i64(given["cumulative_lengths"][index + k])) for k in range(2))
            is_wrong = tirx.any(
                tirx.all(slot == 0, start != 0),
                tirx.all(slot == sequence_count(given) - 1, stop != tokens),
                stop < start,
            )
            message = "the cumulative lengths must rise from 0 to {}, but {} is followed by {}"
            self.faults.append(Fault(is_wrong, message, (tokens, start, stop)))
            self.first = let(tirx.max(tirx.min(start, tokens), 0))
            self.length = let(tirx.max(tirx.min(stop, tokens) - self.first, 0))
        else:
            self.length = let(tokens // states)
            self.first = let(slot * self.length)
        self.is_new: Expr | None = None  # it starts from zeros, whatever `source` holds
        slots = [slot, slot]
        if "state_slots" in given:
            slots = [let(i64(given["state_slots"][2 * index + k])) for k in range(2)]
            self.is_new = slots[0] < 0
            for wanted, least in zip(slots, (-1, 0), strict=True):
                is_wrong, message = (
                    tirx.any(wanted < least, wanted >= states),
                    "slot {} is not among {}",
                )
                self.faults.append(Fault(is_wrong, message, (wanted, states)))
            slots = [tirx.max(tirx.min(wanted, states - 1), 0) for wanted in slots]
        self.source: Memory = given["present_state"] + slots[0] * state_size
        self.state: Memory = given["present_state"] + slots[1] * state_size
