"""Pools token vectors on their device, ignoring padding."""

from typing import Any

import numpy as np
import torch

from evalharness.backends.devices import copy_to_device
from evalharness.common.arrays import Array


def pool_states(states: Any, lengths: Array, start: int, pooling: str) -> Any:
    """Pool the positions from `start` to `lengths` in each row of `states`.

    As in sentence-transformers, a row with no such position has its first vector under "first", and otherwise zeros.
    """
    has_tokens, positions = lengths > start, np.arange(states.shape[1])
    if pooling in ("first", "last"):
        token_indices = np.arange(len(lengths)) * len(positions) + has_tokens * (
            start if pooling == "first" else lengths - 1
        )
        vectors = states.flatten(0, 1)[copy_to_device(token_indices, states.device)]
    else:
        is_excluded = copy_to_device((positions < start) | (positions >= lengths[:, None]), states.device)[..., None]
        if pooling == "max":
            vectors = states.masked_fill(is_excluded, -torch.inf).amax(dim=1)
        else:
            token_counts = copy_to_device((lengths - start).astype(np.float32)[:, None], states.device)
            vectors = states.masked_fill(is_excluded, 0).sum(dim=1) / token_counts
    if pooling == "first" or has_tokens.all():
        return vectors
    return vectors.masked_fill(copy_to_device(~has_tokens[:, None], states.device), 0)
