"""Paged attention: packed tokens, the block table, and what makes them invalid."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention import mask, rotary
from gqa_compiler.attention.lengths import BatchEntry, Sizes
from gqa_compiler.attention.mask import Interval
from gqa_compiler.attention.spec import SMALLEST_BLOCK, AttentionSpec
from gqa_compiler.support.faults import Fault

UNMAPPED = -1  # in a block table: its positions are hidden, and nothing is written to them


@dataclass(frozen=True)
class PackedEntry(BatchEntry):
    """A sequence whose tokens follow those of the one before it, without padding."""

    start: Expr  # the tensor's row of its first token
    taken: Interval  # the tokens that the task at hand attends for
    piece: Expr  # on a GPU, the number of that task's piece of the call

    @staticmethod
    def between(index: Expr, start: Expr, stop: Expr, past: Expr) -> PackedEntry:
        new = stop - start
        return PackedEntry(index, new, past + new, start, Interval(new * 0, new), index)


def call_faults(sizes: Sizes) -> list[Fault]:
    """What the shapes alone can get wrong."""
    batch, size, boundaries = sizes["batch"], sizes["block_size"], sizes["boundaries"]
    has_tokens = sizes["tokens"] > 0
    return [
        Fault(batch < 1, "the batch is empty"),
        Fault(
            boundaries != batch + 1,
            "cumulative_sequence_length has {} elements, but a batch of {} needs one more",
            (boundaries, batch),
        ),
        Fault(
            tirx.all(*(size != 1 << bit for bit in range(SMALLEST_BLOCK.bit_length() - 1, 25))),
            f"the block size is {{}}, not a power of two from {SMALLEST_BLOCK} to 2**24",
            (size,),
        ),
        Fault(tirx.all(has_tokens, sizes["blocks"] < 1), "the cache has no blocks"),
        Fault(tirx.all(has_tokens, sizes["max_blocks"] < 1), "block_table has no columns"),
    ]


def entry_faults(
    spec: AttentionSpec, sizes: Sizes, index: Expr, start: Expr, stop: Expr, past: Expr
) -> list[Fault]:
    """Takes the entry's elements of the inputs. Sums overflow only after an earlier fault."""
    tokens, batch, columns, size = (
        sizes[name].astype(str(past.ty.dtype))
        for name in ("tokens", "batch", "max_blocks", "block_size")
    )
    misplaced = tirx.any(
        start < 0,
        stop < start,
        stop > tokens,
        tirx.all(index == 0, start != 0),
        tirx.all(index == batch - 1, stop != tokens),
    )
    entry = PackedEntry.between(index, start, stop, past)
    faults = [
        Fault(
            misplaced,
            "cumulative_sequence_length must rise from 0 to the number of tokens ({}), but gives "
            "batch entry {} the rows from {} to {}",
            (tokens, index, start, stop),
        ),
        Fault(past < 0, "past_seqlens[{}] is {}", (index, past)),
        Fault(
            past > columns * size - entry.new,
            "batch entry {} has {} past and {} new tokens, but its row of block_table holds {}",
            (index, past, entry.new, columns * size),
        ),
    ]
    if spec.rotary_size and spec.positions == "implicit":
        last = rotary.row_fault(sizes, entry, entry.total - 1)
        faults.append(Fault(tirx.all(entry.new > 0, last.condition), last.message, last.values))
    return faults


def used_positions(spec: AttentionSpec, entry: BatchEntry) -> Interval:
    """Those that a call reads or writes. The table may hold anything for the others."""
    seen = mask.visible_to_any(spec, Interval(entry.past, entry.total), entry.total)
    return Interval(*(tirx.Select(entry.new > 0, n, n * 0) for n in (seen.start, seen.stop)))


def is_mapped(sizes: Sizes, block: Expr) -> Expr:
    """Takes an element of the table. One comparison tests both ends."""
    return block.astype("uint32") < sizes["blocks"].astype("uint32")


def block_fault(sizes: Sizes, entry: BatchEntry, column: Expr, block: Expr) -> Fault:
    return Fault(
        tirx.all(block != UNMAPPED, tirx.Not(is_mapped(sizes, block))),
        "block_table[{}, {}] is {}, but the cache has {} blocks",
        (entry.index, column, block, sizes["blocks"]),
    )
