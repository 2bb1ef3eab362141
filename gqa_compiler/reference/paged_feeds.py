"""Realistic inputs for one call of paged attention."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cache_format import CACHES, Array, CacheFormat
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.reference.paged import as_stored


@dataclass(frozen=True)
class PagedShape:
    """The run-time sizes of one call, and how its blocks are shared. They are always shuffled."""

    new: tuple[int, ...]  # tokens of each sequence
    past: tuple[int, ...]
    block_size: int = 16
    spare_columns: int = 0  # of the table
    # Sequences start with those blocks of the first one that are full before the call, or after.
    shares: str = "nothing"  # or "past", or "present"
    ring: bool = False  # with a window, a sequence uses its blocks again and again
    holes: float = 0.0  # the chance that a block in use is unmapped

    @property
    def sequence(self) -> int:
        """The most new tokens of one sequence."""
        return max(self.new)


def make_paged_feeds(
    spec: AttentionSpec, shape: PagedShape, seed: int = 0, *, poison: bool = True
) -> dict[str, Array]:
    """With `poison`, rows that the call must not read hold NaN, or a stray code."""
    rng, size = np.random.default_rng(seed), shape.block_size
    table, starts = _table(spec, shape, rng), np.cumsum([0, *shape.new])
    longest = max(*map(sum, zip(shape.past, shape.new, strict=True)), 1)
    twin, tokens = replace(spec.contiguous, window=0), int(starts[-1])
    feeds = make_feeds(twin, Shape(tokens, bound=max(longest, tokens)), seed)
    feeds |= {n: feeds[n][0] for n in ("query", "key", "value", "position_ids") if n in feeds}
    is_held, is_new = np.zeros((2, table.max(initial=0) + 2, size), bool)
    for blocks, past, new in zip(table, shape.past, shape.new, strict=True):
        for marks, first, stop in [
            (is_held, _oldest(spec, past), past),
            (is_new, past, past + new),
        ]:
            positions = np.arange(first, stop)
            positions = positions[blocks[positions // size] >= 0]
            marks[blocks[positions // size], positions % size] = True
    for name, cache in zip(CACHES.values(), CacheFormat.of(spec, feeds), strict=True):
        drawn = (len(is_held), spec.kv_heads, size, spec.head_size)
        pool = cache.store(rng.standard_normal(drawn, np.float32)).swapaxes(1, 2)
        if poison:
            pool[~is_held | is_new] = 119 if np.issubdtype(pool.dtype, np.integer) else np.nan
        feeds[name] = as_stored(spec, pool)
    feeds["cumulative_sequence_length"], feeds["past_seqlens"] = starts, np.array(shape.past)
    feeds["block_table"] = table
    return {name: np.asarray(feeds[name], dtype, "C") for name, dtype in spec.input_types.items()}


def _oldest(spec: AttentionSpec, past: int) -> int:
    """The first position that the call sees."""
    return max(past + 1 - spec.window, 0) if spec.window else 0


def _table(spec: AttentionSpec, shape: PagedShape, rng: np.random.Generator) -> Array:
    size, lengths = shape.block_size, list(zip(shape.past, shape.new, strict=True))
    columns = -(-max(map(sum, lengths)) // size) + shape.spare_columns
    table, has_ring = np.full((len(lengths), columns), -1), shape.ring and spec.window > 0
    for index, (past, new) in enumerate(lengths):
        used = np.arange(_oldest(spec, past) // size, -(-(past + new) // size))
        period = max(-(-(new + spec.window - 1) // size), 1) if has_ring else columns
        table[index, used] = index * columns + used % max(period, 1)
        table[index, used[rng.random(used.size) < shape.holes]] = -1
        if index and shape.shares != "nothing" and not has_ring:
            full = min(past, shape.past[0] + shape.new[0] * (shape.shares == "present")) // size
            table[index, :full] = np.where(table[0] >= 0, table[0], table[index])[:full]
    ids, numbers = np.unique(table[table >= 0], return_inverse=True)
    table[table >= 0] = rng.permutation(ids.size + 1)[numbers]
    return table
