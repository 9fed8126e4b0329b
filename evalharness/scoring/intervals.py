"""95% intervals: Wilson's for accuracy over independent rows, and otherwise the bootstrap's percentiles."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from evalharness.common.arrays import Array
from evalharness.scoring.metric import Scorer
from evalharness.scoring.metrics import CLASS_METRICS, prepare_accuracy
from evalharness.scoring.ties import Ties

Interval = tuple[float, float]


def compute_intervals(
    scorer: Scorer, targets: Array, predictions: Array, units: Array, resamples: Mapping[str, Array], ties: Ties = None
) -> dict[str, Interval]:
    """Return an interval for each name in `resamples`."""
    intervals = {name: compute_percentile_interval(row) for name, row in resamples.items() if not np.isnan(row).all()}
    accuracy_names = [name for name, metric in scorer.all_metrics.items() if metric.prepare is prepare_accuracy]
    if not (intervals and accuracy_names) or len(np.unique(units)) < units.size:
        return intervals
    accuracy_names += ["score"] * (accuracy_names == list(scorer.metrics))
    accuracy = CLASS_METRICS["accuracy"].bind_predictions(targets, predictions, units, ties)(np.ones(len(targets)))
    return intervals | dict.fromkeys(accuracy_names, _compute_wilson_interval(accuracy * len(targets), len(targets)))


def compute_percentile_interval(resamples: Array) -> Interval:
    lower_bound, upper_bound = np.nanquantile(resamples, [0.025, 0.975]).tolist()
    return lower_bound, upper_bound


def _compute_wilson_interval(correct_count: float, row_count: int) -> Interval:
    # SciPy's `binomtest` takes only integers, and `correct_count` is fractional with ties.
    z = NormalDist().inv_cdf(0.975)
    centre = (correct_count + z**2 / 2) / (row_count + z**2)
    half_width = z * (correct_count * (row_count - correct_count) / row_count + z**2 / 4) ** 0.5 / (row_count + z**2)
    return max(centre - half_width, 0.0), min(centre + half_width, 1.0)
