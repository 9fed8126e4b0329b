"""Selects an answer span from per-token start and end scores."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evalharness.common.arrays import Array

MAX_ANSWER_TOKENS = 30


def find_best_span(start_scores: Array, end_scores: Array, length_prior: Array | float = 0) -> tuple[int, int, float]:
    """Return the first token index, last token index and score of the span with the highest total score."""
    padded_end_scores = np.append(end_scores, np.full(MAX_ANSWER_TOKENS - 1, -np.inf))
    scores = start_scores[:, None] + sliding_window_view(padded_end_scores, MAX_ANSWER_TOKENS) + length_prior
    start_index, offset = divmod(int(scores.argmax()), MAX_ANSWER_TOKENS)
    return start_index, start_index + offset, float(scores[start_index, offset])


def find_overlapping_tokens(offsets: Array, start: int, end: int) -> Array:
    """Return the indices of the tokens whose `offsets` overlap the character range [`start`, `end`)."""
    return np.flatnonzero((offsets[:, 0] < end) & (offsets[:, 1] > start))
