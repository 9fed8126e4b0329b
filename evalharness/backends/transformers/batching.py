"""Plans batches from token counts, for encoding, task heads, scoring and generation."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evalharness.common.arrays import Array

_MAX_UNPACKED_RATIO = 2  # a packed batch's outputs are padded for pooling, to at most this multiple of `max_tokens`


class Layout(Enum):
    PACKED = auto()  # concatenated inputs, with explicit position IDs
    PADDED = auto()  # rows of similar length, padded on the right
    EXACT = auto()  # rows of equal length


class BatchLimits(NamedTuple):
    max_tokens: int  # a batch of one input may exceed this limit
    max_inputs: int | None = None
    call_tokens: int = 0  # the number of tokens that take as long as the overhead of one forward pass
    max_cache_tokens: int = 0  # the capacity of a KV cache

    def halve_memory(self) -> "BatchLimits":
        return self._replace(max_tokens=self.max_tokens // 2, max_cache_tokens=self.max_cache_tokens // 2)

    def limit_inputs(self, max_inputs: int) -> "BatchLimits":
        return self._replace(max_inputs=max(min(self.max_inputs or max_inputs, max_inputs), 1))


def plan_batches(lengths: Array, limits: BatchLimits, layout: Layout) -> Iterator[Array]:
    """Yield indices into `lengths`, longest first, so that an out-of-memory error occurs early."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    max_padded_tokens = limits.max_tokens * (_MAX_UNPACKED_RATIO if layout is Layout.PACKED else 1)
    while start < len(order):
        width = int(lengths[order[start]])
        max_inputs = limits.limit_inputs(max_padded_tokens // max(width, 1)).max_inputs
        candidate_lengths = lengths[order[start:][:max_inputs]]
        if layout is Layout.PACKED:
            is_included = candidate_lengths.cumsum() <= limits.max_tokens
        else:
            is_included = (width - candidate_lengths).cumsum() <= limits.call_tokens * (layout is Layout.PADDED)
        end = start + max(int(is_included.sum()), 1)
        yield order[start:end]
        start = end


def sort_by_tokens(sequences: Sequence[Array], indices: Array) -> Array:
    """Return `indices` in an order in which adjacent `sequences` have the longest common prefixes."""
    return np.array(sorted(indices.tolist(), key=lambda index: sequences[index].tobytes()), np.int64)


def count_shared_tokens(sequences: Sequence[Array]) -> Array:
    """Return the length of the prefix that each of `sequences` shares with its predecessor."""
    shared_lengths = np.zeros(len(sequences), np.int64)
    for index, (previous, current) in enumerate(pairwise(sequences), 1):
        length = min(len(previous), len(current))
        shared_lengths[index] = np.append(previous[:length] != current[:length], True).argmax()
    return shared_lengths


def group_by_prefix(prefixes: Sequence[Array], min_saved_tokens: int) -> Iterator[tuple[int, Array]]:
    """Partition the indices of `prefixes`, and yield each group with the length of its common prefix.

    A longer common prefix gets a separate group only if that saves more than `min_saved_tokens` tokens.
    """
    order = sort_by_tokens(prefixes, np.arange(len(prefixes)))
    shared_lengths = count_shared_tokens([prefixes[index] for index in order])
    pending_ranges = [(0, len(order))]
    while pending_ranges:
        start, end = pending_ranges.pop()
        range_lengths = shared_lengths[start + 1 : end]
        prefix_length = int(range_lengths.min()) if range_lengths.size else 0
        branch_starts = start + 1 + np.flatnonzero(range_lengths == prefix_length)
        group = []
        for branch_start, branch_end in pairwise([start, *branch_starts.tolist(), end]):
            if (shared_lengths[branch_start + 1 : branch_end] - prefix_length).sum() > min_saved_tokens:
                pending_ranges.append((branch_start, branch_end))
            else:
                group.append(order[branch_start:branch_end])
        if group:
            yield prefix_length, np.concatenate(group)


def pad_rows(rows: Sequence[Array], pad_value: int = 0) -> Array:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    padded_rows = np.full((len(rows), lengths.max()), pad_value, np.int64)
    padded_rows[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(rows)
    return padded_rows
