"""Steps through an artifact's `step`: all sequences in one call, on one paged cache."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gqa_compiler.artifact.manifest import NEXT_IDS
from gqa_compiler.generation.executor import (
    BLOCK_TOKENS,
    BlockCounts,
    Executor,
    Limits,
    Unread,
    padded,
)
from gqa_compiler.generation.paged_cache import LayerGroup, layer_groups
from gqa_compiler.generation.sequence import SequenceState, Work
from gqa_compiler.generation.state_slots import StateSlots, checkpoint

if TYPE_CHECKING:
    from gqa_compiler.runtime.model import Model

_UNMAPPED = -1
_FIRST_TOKENS = 4096  # the pools' first size, and so the least room for cached prefixes
_REMEMBERED_PROMPTS = 1024


@dataclass(slots=True)
class _Holding:
    """One sequence's blocks."""

    tables: list[array[int]]  # for each group of layers
    keys: list[bytes]  # of its published blocks
    is_long: bool  # whether its keys are turned by a graph's second rotary tables
    covered: int = 0  # up to this many tokens, there is nothing to publish, free or allocate


class PagedExecutor(Executor):
    """A block is found again by a key, which is the hash of its tokens and of all before them.

    Full blocks are shared. A sequence's last, partial block goes to the one that continues it.
    """

    def __init__(self, model: Model, step: Model, limits: Limits, *, preallocate: bool) -> None:
        self._step, self._chunk = step, limits.chunk
        self._next_ids = model.entry(NEXT_IDS) if limits.runs_ahead else None
        self._switch = model.manifest.rotary_switch or math.inf
        self._groups = layer_groups(model, step.signature)
        self._held: dict[SequenceState, _Holding] = {}
        self._last_chunks: dict[int, int] = {}  # by prompt: where its last chunk began
        self._layout: list[tuple[SequenceState, int, int]] = []  # that `_feeds` were made for
        self._feeds: dict[str, Any] = {}
        self._states: StateSlots | None = None
        if step.signature.states:
            self._states = StateSlots(model, step.signature, limits, preallocate=preallocate)
            limits = replace(limits, cache_bytes=limits.cache_bytes - self._states.most_bytes)
        _divide_budget(self._groups, limits)
        for group in self._groups:
            group.first_blocks = group.most_blocks if preallocate else _blocks(_FIRST_TOKENS)

    def admit(self, sequence: SequenceState) -> bool:
        self._forget_feeds()
        if self._states and not self._states.make_room(1):
            return False
        most = sequence.most_cached
        if not self._held and sequence.sampling.is_repeatable:
            # Other chunks round differently, and a request that is repeated should get its reply.
            most = min(most, self._last_chunks.get(_identity(sequence), most))
        spare = len(self._held)  # or the others would evict it within a block's worth of steps
        held = self._held[sequence] = self._adopt(sequence, most)
        for group, table in zip(self._groups, held.tables, strict=True):
            needed = _blocks(len(sequence.tokens)) - len(table)
            if group.window:
                needed = min(needed, _blocks(self._chunk))
            is_long = not group.window and needed > group.first_blocks
            whole = min(len(sequence.tokens) + sequence.max_tokens, 2 * len(sequence.tokens))
            if not group.make_room(needed + spare, _blocks(whole) if is_long else 0):
                self.release(sequence)
                sequence.computed = 0
                return False
        return True

    def will_cache(self, sequence: SequenceState, batch: list[Work]) -> bool:
        for other, start, end, _ in () if self._states else batch:
            length = (start // BLOCK_TOKENS + 1) * BLOCK_TOKENS
            if (
                length <= min(end, sequence.most_cached, other.prompt_tokens)
                and sequence.tokens[:length] == other.tokens[:length]
            ):
                return True
        return False

    def extend(self, sequence: SequenceState, count: int) -> int:
        held, end = self._held[sequence], sequence.computed + count
        if not held.is_long and end > self._switch:
            if end > len(sequence.tokens):
                return 0  # it starts again, which takes the token that is still unread
            self.release(sequence)
            held = self._held[sequence] = self._adopt(sequence, sequence.most_cached)
            end = min(sequence.computed + self._chunk, len(sequence.tokens))
        if self._states and sequence.computed < checkpoint(sequence):
            end = min(end, checkpoint(sequence))
        if held.is_long:
            end = int(max(end, self._switch + 1))  # every chunk must select the long tables
        count = end - sequence.computed
        if end == sequence.prompt_tokens and len(self._held) == 1:
            self._last_chunks[_identity(sequence)] = sequence.computed
            if len(self._last_chunks) > _REMEMBERED_PROMPTS:
                del self._last_chunks[next(iter(self._last_chunks))]
        if end <= held.covered:
            return count
        self._forget_feeds()
        self._publish(sequence, held)
        if self._states and 0 < sequence.computed == checkpoint(sequence):
            self._states.keep(sequence, held.keys[-1])
        for group, table in zip(self._groups, held.tables, strict=True):
            self._free_before(group, table, group.first_visible(sequence.computed))
            needed = max(_blocks(end) - len(table), 0)
            if not group.make_room(needed):
                return 0
            table.extend(group.blocks.allocate(needed, table))
        # What a prompt's chunk fills is published at the next step, for those that wait for it.
        held.covered = _blocks(end) * BLOCK_TOKENS if count == 1 and sequence.reply else 0
        return count

    def release(self, sequence: SequenceState) -> None:
        self._forget_feeds()
        held = self._held.pop(sequence)
        self._publish(sequence, held)
        full = len(held.keys)
        rest = sequence.tokens[full * BLOCK_TOKENS : sequence.computed]
        last = _key(held.keys, rest, held.is_long) if rest or not full else held.keys[-1]
        for group, table in zip(self._groups, held.tables, strict=True):
            if rest:
                group.blocks.publish(table[full], last)
            self._free_before(group, table, len(table))
        if self._states:
            # A step that ran ahead may have read a token that the sequence did not keep.
            is_known = sequence.computed <= len(sequence.tokens)
            self._states.release(sequence, last if is_known else None)
        for group in () if self._held else self._groups:
            group.rest()

    def launch(self, batch: list[Work], unread: Unread | None = None) -> Any:
        layout = [(sequence, end - start, rows) for sequence, start, end, rows in batch]
        if layout != self._layout:  # or else it is the same sequences decoding on
            self._layout, self._feeds = layout, self._layout_feeds(batch)
        self._feeds["input_ids"] = self._input_ids(batch, unread)
        self._feeds["past_sequence_lengths"] = np.array([work.start for work in batch], np.int32)
        if self._states:
            self._feeds |= self._states.advance(batch)
        return self._step.submit(self._feeds)[0]

    def read(self, logits: Any) -> NDArray[Any]:
        return self._step.read([logits])[0]

    def block_counts(self) -> BlockCounts:
        pools = [group.blocks for group in self._groups]
        return BlockCounts(
            sum(pool.size for pool in pools),
            sum(pool.free for pool in pools),
            sum(pool.cached for pool in pools),
        )

    def _input_ids(self, batch: list[Work], unread: Unread | None) -> Any:
        known = [sequence.tokens[start:end] for sequence, start, end, _ in batch]
        if all(known):
            return np.frombuffer(b"".join(known), np.uint32).astype(np.int64)
        assert unread and self._next_ids
        sequences = [work.sequence for work in batch]
        if sequences == unread.rows and not any(known):
            return unread.tokens
        marks = {sequence: [-1 - row] for row, sequence in enumerate(unread.rows)}
        parts = (ids or marks[sequence] for ids, sequence in zip(known, sequences, strict=True))
        marked = np.array([*chain.from_iterable(parts)], np.int64)
        return self._next_ids.submit({"known": marked, "drawn": unread.tokens})[0]

    def _layout_feeds(self, batch: list[Work]) -> dict[str, Any]:
        ends, wanted = [0], list[int]()
        for _, start, end, rows in batch:
            ends.append(ends[-1] + end - start)
            wanted += range(ends[-1] - rows, ends[-1])
        feeds = {
            "cumulative_sequence_lengths": np.array(ends, np.int32),
            "logits_indices": np.array(wanted, np.int32),
        }
        tables = [self._held[work.sequence].tables for work in batch]
        for index, group in enumerate(self._groups):
            feeds[group.table] = padded([own[index] for own in tables], _UNMAPPED)
            feeds.update(group.pools)
        return feeds

    def _forget_feeds(self) -> None:
        """Before a table or a pool changes."""
        self._layout, self._feeds = [], {}

    def _adopt(self, sequence: SequenceState, most: int) -> _Holding:
        """Takes the longest prefix, of at most this length, that every layer still has."""
        is_long = len(sequence.tokens) > self._switch
        if self._states and not self._states.make_room(2):
            most = 0
        keys, partial = self._find(sequence.tokens, most, is_long)
        length = len(keys) * BLOCK_TOKENS + partial
        found = keys[:]
        if partial:
            found.append(_key(keys, sequence.tokens[length - partial : length], is_long))
        tables = []
        for group in self._groups:
            first = group.first_visible(length)
            table = array("i", [_UNMAPPED] * first + [group.blocks.share(k) for k in found[first:]])
            if partial:
                group.blocks.withdraw(table[-1])  # it is about to be written
            tables.append(table)
        if self._states:
            self._states.admit(sequence, found[-1] if found else None)
        sequence.computed = length
        return _Holding(tables, keys, is_long)

    def _find(self, tokens: array[int], most: int, is_long: bool) -> tuple[list[bytes], int]:
        """The keys of the prefix's full blocks, and how many tokens its partial one has."""
        keys: list[bytes] = []
        gaps = dict.fromkeys(self._groups, 0)  # the block after the last one that a group lacks
        complete = [0]  # numbers of blocks from which every group can go on
        for end in range(BLOCK_TOKENS, most + 1, BLOCK_TOKENS):
            keys.append(_key(keys, tokens[end - BLOCK_TOKENS : end], is_long))
            gaps.update((group, len(keys)) for group in gaps if keys[-1] not in group.blocks)
            if any(gap and not group.window for group, gap in gaps.items()):
                break
            if all(gap <= group.first_visible(end) for group, gap in gaps.items()):
                complete.append(len(keys))
        start = complete[-1] * BLOCK_TOKENS
        del keys[complete[-1] :]
        for partial in range(min(most - start, BLOCK_TOKENS - 1), 0, -1):
            key = _key(keys, tokens[start : start + partial], is_long)
            if all(key in group.blocks for group in self._groups) and self._has_state(key):
                return keys, partial
        return keys[: next(n for n in complete[::-1] if not n or self._has_state(keys[n - 1]))], 0

    def _has_state(self, key: bytes) -> bool:
        return self._states is None or key in self._states

    def _publish(self, sequence: SequenceState, held: _Holding) -> None:
        keys, tokens = held.keys, sequence.tokens
        for index in range(len(keys), min(sequence.computed, len(tokens)) // BLOCK_TOKENS):
            own = tokens[index * BLOCK_TOKENS : (index + 1) * BLOCK_TOKENS]
            keys.append(_key(keys, own, held.is_long))
            for group, table in zip(self._groups, held.tables, strict=True):
                if table[index] != _UNMAPPED:
                    group.blocks.publish(table[index], keys[-1])

    @staticmethod
    def _free_before(group: LayerGroup, table: array[int], end: int) -> None:
        """Last first, so that a cached prefix is overwritten from its end."""
        for index in range(end - 1, -1, -1):
            if table[index] == _UNMAPPED:
                break
            group.blocks.release(table[index])
            table[index] = _UNMAPPED


def _divide_budget(groups: list[LayerGroup], limits: Limits) -> None:
    """Equally many blocks for each group, but no more than a window layer can use."""
    first, *others = groups
    even = limits.cache_bytes // sum(group.block_bytes for group in groups)
    for group in others:
        usable = limits.max_batch * (_blocks(group.window) + 2) + _blocks(limits.chunk)
        group.most_blocks = min(even, usable)
    rest = limits.cache_bytes - sum(group.most_blocks * group.block_bytes for group in others)
    first.most_blocks = rest // first.block_bytes


def _blocks(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


def _key(earlier: list[bytes], tokens: array[int], is_long: bool) -> bytes:
    parent = earlier[-1] if earlier else bytes([is_long] * 32)
    return sha256(parent + tokens.tobytes()).digest()


def _identity(sequence: SequenceState) -> int:
    """A collision only changes how much of a prompt is run again."""
    return hash(sequence.tokens.tobytes())
