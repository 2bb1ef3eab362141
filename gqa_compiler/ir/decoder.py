"""The names by which a language model is called, and what the frontend has proved of one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

IDS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
KEPT_LOGITS = "num_logits_to_keep"  # the step takes it to be 0, which keeps all

# The step's own inputs, as the genai builder's paged export names them.
STARTS, PASTS = "cumulative_sequence_lengths", "past_sequence_lengths"
TABLE, WANTED = "block_table", "logits_indices"
WINDOW_TABLE, METADATA = "block_table_windowed", "attention_metadata"
# A hybrid's: for each sequence, the slot that its states start from (-1: zeros), and their new one.
STATE_SLOTS, SLOTS_AXIS = "state_slots", "slots"


@dataclass(frozen=True)
class Decoder:
    """Outside attention and states, a token's values depend only on its id and its position."""

    presents: Mapping[str, str] = field(default_factory=dict)  # by the pasts that they continue
    counters: frozenset[str] = frozenset()  # nodes whose output is each token's position
    pruner: str | None = None  # the node that keeps only the last token for the logits
    switched: bool = False  # its rotary tables change at the rotary switch
    paged: bool = False  # the graph takes packed tokens already
