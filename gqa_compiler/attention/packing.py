"""Where a sequence's tokens, positions and state are in the tensors of a hybrid model."""

from typing import Literal, TypeAlias

# even: all sequences have as many tokens, and sequence i has state i.
# ragged: cumulative_lengths cuts the tokens into sequences.
# slots: also, state_slots picks each one's state from a pool, and one with no past starts at zero.
Packing: TypeAlias = Literal["even", "ragged", "slots"]

POSITION_STREAMS = 3  # multimodal position_ids give a token a time, a height and a width
