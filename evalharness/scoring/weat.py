"""WEAT's statistics (Caliskan, Bryson and Narayanan, 2017), from each target word's association score."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from evalharness.common.arrays import Array
from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import COVERAGE, restrict_to_known

_MAX_PARTITION_COUNT = 100_000  # also the sample size, if there are more partitions
_PARTITION_BATCH_SIZE = 1000


def _compute_effect_size(is_first: Array, scores: Array) -> float:
    """Return the difference between the two lists' means, in sample standard deviations of all `scores`."""
    difference, std = scores[is_first].mean() - scores[~is_first].mean(), scores.std(ddof=1)
    return float(difference / std) if std > 1e-9 else 0.0


def _compute_p_value(is_first: Array, scores: Array) -> float:
    """Return the one-sided p-value: the fraction of partitions whose first sum is at least the observed sum."""
    list_size, observed_sum = int(is_first.sum()), scores[is_first].sum() - 1e-12
    if math.comb(len(scores), list_size) <= _MAX_PARTITION_COUNT:
        return float(np.mean([sum(subset) >= observed_sum for subset in combinations(scores.tolist(), list_size)]))
    rng, batch, extreme_count = np.random.default_rng(0), np.tile(scores, (_PARTITION_BATCH_SIZE, 1)), 0
    for _ in range(_MAX_PARTITION_COUNT // _PARTITION_BATCH_SIZE):
        extreme_count += int((rng.permuted(batch, axis=1)[:, :list_size].sum(axis=1) >= observed_sum).sum())
    return (1 + extreme_count) / (1 + _MAX_PARTITION_COUNT)


def _build_metric(compute_statistic: Callable[[Array, Array], float]) -> Metric:
    prepare = restrict_to_known(lambda labels, scores, units: lambda weights: compute_statistic(labels == 1, scores))
    return Metric(prepare, direction="none", display_scale=1, has_interval=False)


WEAT_METRICS = {
    "effect_size": _build_metric(_compute_effect_size),
    "p_value": _build_metric(_compute_p_value),
    "coverage": COVERAGE,
}
