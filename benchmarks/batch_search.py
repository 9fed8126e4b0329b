"""Finds a peer's fastest batch size on a subset of the workload."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from benchmarks.common import time_call
from benchmarks.options import get_options

_MAX_SLOWDOWN = 1.25  # the search ends at the first batch size that is this much slower than the best


def _sample_blocks(texts: Sequence[str], block_size: int, block_count: int) -> list[str]:
    """Return evenly spaced blocks of the length-sorted `texts`, so that batches are padded as in the full run."""
    blocks = np.array_split(sorted(range(len(texts)), key=lambda index: len(texts[index])), block_count)
    starts = (max(len(block) - block_size, 0) // 2 for block in blocks)
    return [texts[index] for block, start in zip(blocks, starts, strict=True) for index in block[start:][:block_size]]


def find_best_batch_size(
    run_peer: Callable[[list[str], int], object], texts: Sequence[str], batch_sizes: Sequence[int], block_count: int = 1
) -> int:
    """Return the fastest of the descending `batch_sizes` for `run_peer`, on `block_count` of the largest batches."""
    subset, timings = _sample_blocks(texts, batch_sizes[0], block_count), {}
    run_peer(subset[:2], 2)  # warm-up
    for batch_size in dict.fromkeys(min(size, len(subset)) for size in batch_sizes):
        try:
            seconds = min(time_call(run_peer, subset, batch_size)[0] for _ in range(get_options().sizes.round_count))
        except torch.OutOfMemoryError:
            seconds = math.inf
        timings[batch_size] = seconds
        if seconds > _MAX_SLOWDOWN * min(timings.values()):
            break
    return min(timings, key=timings.__getitem__)
