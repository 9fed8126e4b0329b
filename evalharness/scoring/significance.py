"""Tests whether two scores on the same examples differ, from their paired resamples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalharness.common.arrays import Array
from evalharness.scoring.intervals import Interval

ALPHA = 0.05
_FLOAT32_RESOLUTION = 1e-7  # resamples are stored in float32


class PairedTestResult(NamedTuple):
    value: float
    interval: Interval | None = None
    p: float | None = None


def run_paired_test(
    difference: float, first_resamples: Array | None, second_resamples: Array | None, unit_count: int
) -> PairedTestResult:
    """Test `difference` with Student's t, with the standard error from `first_resamples` and `second_resamples`.

    An empirical p-value cannot be below 0.001, which is too coarse for a correction over 57 tasks.
    """
    from scipy.special import stdtr, stdtrit

    if first_resamples is None or second_resamples is None:
        return PairedTestResult(difference)
    differences = first_resamples - second_resamples
    standard_error = float(np.nanstd(differences, ddof=1) * np.sqrt(unit_count / (unit_count - 1)))
    resolution = _FLOAT32_RESOLUTION * max(1, np.nanmax(np.abs(first_resamples)))  # a metric can exceed [-1, 1]
    if standard_error < resolution:
        return PairedTestResult(difference, (difference, difference), float(abs(difference) < resolution))
    margin = float(stdtrit(unit_count - 1, 1 - ALPHA / 2)) * standard_error
    p_value = float(2 * stdtr(unit_count - 1, -abs(difference) / standard_error))
    return PairedTestResult(difference, (difference - margin, difference + margin), p_value)


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust `p_values` so that the family-wise error rate stays at `ALPHA`."""
    sorted_entries = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    adjusted_p_values: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for rank, (p_value, index) in enumerate(sorted_entries):
        adjusted_p_values[index] = running_max = min(max(running_max, p_value * (len(sorted_entries) - rank)), 1.0)
    return adjusted_p_values
