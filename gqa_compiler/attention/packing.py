"""Where a sequence's tokens, positions and state are in the tensors of a hybrid model."""

from typing import Literal, TypeAlias

# even: all sequences have as many tokens, and sequence i has state i.
# ragged: cumulative_lengths cuts the tokens into sequences.
# slots: also, the states are a pool. A sequence's row of state_slots has the slot that it starts
# from, or -1 for zeros, and the slot that it ends in. No other sequence may use the second.
Packing: TypeAlias = Literal["even", "ragged", "slots"]

POSITION_STREAMS = 3  # multimodal position_ids give a token a time, a height and a width
