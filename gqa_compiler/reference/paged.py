"""The oracle for paged attention: each sequence is gathered into a contiguous call of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference import compare as contiguous
from gqa_compiler.reference import oracle
from gqa_compiler.reference.cache_format import CACHES, Array, Tensors
from gqa_compiler.reference.compare import Difference, difference, worst

_PER_TOKEN = ("query", "key", "value", "position_ids")
_TO_ROWS_FIRST = {"rows_first": (0, 1, 2, 3), "heads_first": (0, 2, 1, 3), "by_head": (1, 2, 0, 3)}


def rows_first(spec: AttentionSpec, pool: Array) -> Array:
    """A view shaped (blocks, rows, kv heads, width)."""
    return pool.transpose(_TO_ROWS_FIRST[spec.pool])


def as_stored(spec: AttentionSpec, pool: Array) -> Array:
    """The way back from `rows_first`."""
    return pool.transpose(np.argsort(_TO_ROWS_FIRST[spec.pool]))


@dataclass(frozen=True)
class _Sequence:
    spec: AttentionSpec
    feeds: Tensors
    tokens: slice  # of the packed ones
    past: int
    blocks: Array  # of each position
    rows: Array  # in that block
    visible: Array  # (new tokens, positions), but for causality

    @property
    def twin(self) -> AttentionSpec:
        """Its bias hides unmapped blocks, and what lies before the window."""
        return replace(self.spec, pool="none", bias=True, window=0)

    @property
    def written(self) -> Array:
        return (np.arange(self.rows.size) >= self.past) & (self.blocks >= 0)

    def gathered(self, pool: Array) -> Array:
        """With zeros in hidden rows."""
        used, view = self.visible.any(axis=0), rows_first(self.spec, pool)
        cache = np.zeros((used.size, *view.shape[2:]), pool.dtype)
        cache[used] = view[self.blocks[used], self.rows[used]]
        return cache.swapaxes(0, 1)[None]

    def call(self, pools: Tensors) -> Tensors:
        """Takes the pools after all writes."""
        return {
            **self.feeds,
            **{n: x[None, self.tokens] for n, x in self.feeds.items() if n in _PER_TOKEN},
            **{past: self.gathered(pools[present]) for present, past in CACHES.items()},
            "seqlens_k": np.array([self.rows.size - 1]),
            "total_sequence_length": np.array(self.rows.size),
            "attention_bias": np.where(self.visible, 0, -np.inf)[None, None],
        }


def _sequences(spec: AttentionSpec, feeds: Tensors) -> Iterator[_Sequence]:
    starts, size = feeds["cumulative_sequence_length"], rows_first(spec, feeds["past_key"]).shape[1]
    for start, stop, past, table in zip(
        starts[:-1], starts[1:], feeds["past_seqlens"], feeds["block_table"], strict=True
    ):
        if stop > start:
            positions = np.arange(past + stop - start)
            blocks, age = table[positions // size], positions[past:, None] - positions
            visible = (blocks >= 0) & (age < (spec.window or np.inf))
            yield _Sequence(
                spec, feeds, slice(start, stop), past, blocks, positions % size, visible
            )


def attend(spec: AttentionSpec, feeds: Tensors) -> dict[str, Array]:
    pools = {present: feeds[past].copy() for present, past in CACHES.items()}
    output = np.zeros((len(feeds["query"]), spec.heads * spec.head_size))
    for sequence in _sequences(spec, feeds):
        stored, new = oracle.attend(sequence.twin, sequence.call(pools)), sequence.written
        for name, pool in pools.items():
            places = sequence.blocks[new], sequence.rows[new]
            rows_first(spec, pool)[places] = stored[name][0].swapaxes(0, 1)[new]
    for sequence in _sequences(spec, feeds):  # one may read what a later one has written
        output[sequence.tokens] = oracle.attend(sequence.twin, sequence.call(pools))["output"][0]
    return {"output": output, **pools}


def compare(spec: AttentionSpec, feeds: Tensors, outputs: Tensors) -> list[Difference]:
    """The worst element of each output. Rows that no token is written to must be unchanged."""
    wanted = {present: feeds[past] for present, past in CACHES.items()}
    wanted["output"] = np.empty((len(feeds["query"]), spec.heads * spec.head_size), spec.dtype)
    if misfits := [
        Difference(name, np.inf, 0, f"is {x.dtype}{x.shape}, not {like.dtype}{like.shape}")
        for name, like in wanted.items()
        if (x := outputs[name]).shape != like.shape or x.dtype != like.dtype
    ]:
        return misfits
    found = [Difference("output", 0, 0, "is empty")] * (outputs["output"].size == 0)
    kept = np.ones(rows_first(spec, feeds["past_key"]).shape[:2], bool)
    for sequence in _sequences(spec, feeds):
        call, new = sequence.call(outputs), sequence.written
        kept[sequence.blocks[new], sequence.rows[new]] = False
        results = {present: call[past].copy() for present, past in CACHES.items()}
        if (skipped := sequence.blocks < 0)[sequence.past :].any():
            stored = oracle.attend(sequence.twin, call)
            for name, cache in results.items():
                cache[:, :, skipped] = stored[name][:, :, skipped]
        results["output"] = outputs["output"][None, sequence.tokens]
        found += [
            replace(d, detail=f"from packed token {sequence.tokens.start}: {d.detail}")
            for d in contiguous.compare(sequence.twin, call, results)
        ]
    for name in CACHES:
        after, before = (rows_first(spec, x[name])[kept] for x in (outputs, wanted))
        found.append(difference(name, after, before, 0, "among the unwritten rows, "))
    return [worst(d for d in found if d.output == name) for name in spec.output_types]
