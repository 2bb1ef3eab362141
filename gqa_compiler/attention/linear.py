"""Linear attention, a chunk of tokens at a time. A chunk of one token is the recurrent step.

Each token decays the state S, adds k w' to it, and reads q'S. The write w is the value, or with the
delta rule beta (v - k'S). Within a chunk S is left as it was: what a row x would find in it is

    (the decay so far) x'S + the sum over earlier tokens j of (the decay since j) (x.k_j) w_j.

So a kernel supplies the products of rows with S and with each other, and updates S once. Every
column of S can be done on its own. Values are float32, scalar or vector alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.arithmetic import LOG2_E, Arithmetic, constant_like
from gqa_compiler.attention.linear_spec import LinearAttentionSpec

Pair: TypeAlias = tuple[int, int]
# A smaller decay becomes 0. It leaves no trace in float32, but its denormal products are slow.
_LEAST_DECAY = 2.0**-64


def longest_chunk(spec: LinearAttentionSpec, wanted: int) -> int:
    """A decay for each channel does not factor out of x.k, so a kernel applies it to S itself."""
    return 1 if spec.decay == "per_channel" else wanted


def decay_factor(arithmetic: Arithmetic, log_decay: Expr) -> Expr:
    return _flushed(arithmetic, arithmetic.exp2(log_decay, LOG2_E))


def _flushed(arithmetic: Arithmetic, decay: Expr) -> Expr:
    decay = arithmetic.let(decay)
    is_tiny = decay < constant_like(decay, _LEAST_DECAY)
    return arithmetic.let(tirx.Select(is_tiny, constant_like(decay, 0.0), decay))


@dataclass(frozen=True)
class Chunk:
    """Numbers the rows of some tokens: first their keys, then each one's group of queries."""

    spec: LinearAttentionSpec
    tokens: int

    @property
    def rows(self) -> int:
        return self.tokens * (1 + self.spec.group)

    def queries(self, token: int) -> range:
        first = self.tokens + token * self.spec.group
        return range(first, first + self.spec.group)

    @property
    def probes(self) -> range:
        """The rows whose product with the state is needed."""
        return range(0 if self.spec.delta else self.tokens, self.rows)

    @property
    def pairs(self) -> list[Pair]:
        """Whose dot products are needed: a row with a key before it, or with itself."""
        pairs = [(row, row) for row in range(self.rows) if self.spec.l2_epsilon is not None]
        for token in range(self.tokens):
            pairs += [(token, key) for key in range(token) if self.spec.delta]
            pairs += [(row, key) for row in self.queries(token) for key in range(token + 1)]
        return pairs


class Transition:
    """What a chunk does to any column of the state. It becomes `kept` S + sum of k_j writes[j]."""

    def __init__(
        self,
        arithmetic: Arithmetic,
        chunk: Chunk,
        dots: Mapping[Pair, Expr],
        log_decays: Sequence[Expr],
        betas: Sequence[Expr],
    ) -> None:
        """Each token has a log decay if there is one for each head, and a beta for a delta."""
        self._chunk, self._betas, self._let = chunk, betas, arithmetic.let
        spec, one = chunk.spec, constant_like(dots[chunk.tokens, 0], 1.0)
        self._scales = [one] * chunk.rows
        if spec.l2_epsilon is not None:
            self._scales = [self._inverse_length(dots[r, r]) for r in range(chunk.rows)]
        self._of_state: dict[int, Expr] = {}
        self._of_write: dict[Pair, Expr] = {}
        since = [one]  # the decay since the chunk's start, and since each token so far
        for token in range(chunk.tokens):
            if log_decays:
                decay = decay_factor(arithmetic, log_decays[token])
                since = [*(_flushed(arithmetic, x * decay) for x in since[:-1]), decay]
            since.append(one)
            for row in [token, *chunk.queries(token)]:
                self._of_state[row] = since[0]
                for key in range(token + 1):
                    if key != row and (row, key) in dots:
                        self._of_write[row, key] = self._let(since[key + 1] * dots[row, key])
        self.kept, *self._at_end = since

    def _inverse_length(self, squares: Expr) -> Expr:
        """A row of zeros stays one."""
        total = self._let(squares + self._chunk.spec.l2_epsilon)
        is_zero = tirx.EQ(total, constant_like(total, 0.0))
        return self._let(1.0 / tirx.sqrt(tirx.Select(is_zero, constant_like(total, 1.0), total)))

    def column(
        self, products: Mapping[int, Expr], values: Sequence[Expr]
    ) -> tuple[list[list[Expr]], list[Expr]]:
        """From each probe's product with S and each token's value: its outputs, and its write."""
        spec, outputs, writes = self._chunk.spec, [], list[Expr]()

        def found(row: int) -> Expr:
            terms = (self._of_write[row, key] * write for key, write in enumerate(writes))
            return sum(terms, self._of_state[row] * products[row]) * self._scales[row]

        for token, value in enumerate(values):
            write = self._betas[token] * (value - found(token)) if spec.delta else value
            writes.append(self._let(write * self._scales[token]))  # keys are used unscaled
            outputs.append([found(row) * spec.scale for row in self._chunk.queries(token)])
        return outputs, [self._let(w * left) for w, left in zip(writes, self._at_end, strict=True)]
