"""How a GPU divides packed tokens, when the host knows only how many tokens and entries there are.

A piece is some neighbouring tokens of one entry. To a kernel, the pieces of a launch are what the
entries of a padded batch are. A kernel finds its piece's entry itself, and a piece may be empty.
"""

from __future__ import annotations

from enum import IntEnum


class Selection(IntEnum):
    # With one entry, it is the only piece. With no more tokens than entries, each token is one.
    ALL = 0
    # Otherwise there are two launches, each with its own bucket, after the tokens are appended.
    DECODES = 1  # a piece for each entry, which is empty unless the entry has exactly one token
    # The other entries, in pieces of n tokens. Those of entry b are numbered from start // n + b.
    CHUNKS = 2
