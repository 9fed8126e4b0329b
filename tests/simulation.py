"""Simulated evaluations with known true scores, for calibrating confidence intervals and significance tests."""

import numpy as np

from evalharness.scoring.bootstrap import resample_metrics
from evalharness.scoring.intervals import compute_intervals
from evalharness.scoring.metric import Scorer
from evalharness.scoring.metrics import BINARY_METRICS, CORRELATION_METRICS
from evalharness.scoring.significance import run_paired_test

# The metric, the rows per unit, and the fraction of a model's noise variance that is independent of the other model.
CASES = {
    "accuracy": ("accuracy", 1, 0.5),
    "accuracy, near-identical models": ("accuracy", 1, 0.005),
    "accuracy, 5 rows per unit": ("accuracy", 5, 0.5),
    "F1, 5 rows per unit": ("f1", 5, 0.5),
    "MCC": ("mcc", 1, 0.5),
    "Pearson": ("pearson", 1, 0.5),
    "Spearman, 5 rows per unit": ("spearman", 5, 0.5),
}


def draw_sample(rng, case, unit_count):
    """Return labels, two equally accurate models' predictions, and unit ids. A unit's rows are correlated."""
    metric, unit_size, noise_fraction = CASES[case]

    def draw_clustered_values():
        return (rng.normal(size=(unit_count, 1)) + rng.normal(size=(unit_count, unit_size))).ravel() / 2**0.5

    labels = draw_clustered_values()
    shared_component = labels + (1 - noise_fraction) ** 0.5 * draw_clustered_values()
    columns = [labels, *(shared_component + noise_fraction**0.5 * draw_clustered_values() for _ in range(2))]
    if metric in BINARY_METRICS:
        columns = [(column > 0.3).astype(int) for column in columns]
    return *columns, np.arange(unit_count).repeat(unit_size)[:, None]


def simulate_tests(case, trial_count, unit_count=200, seed=0):
    """Return the coverage of the score's interval and the false positive rate of the paired test."""
    metric_name, rng = CASES[case][0], np.random.default_rng(seed)
    scorer = Scorer({metric_name: (BINARY_METRICS | CORRELATION_METRICS)[metric_name]})
    labels, first_predictions, _, unit_ids = draw_sample(rng, case, 400_000)
    true_score, covered_count, false_positive_count = scorer.compute_score(labels, first_predictions, unit_ids), 0, 0
    for _ in range(trial_count):
        labels, first_predictions, second_predictions, unit_ids = draw_sample(rng, case, unit_count)
        row_ids = rng.permutation(len(labels)) + rng.integers(10**9)
        first_resamples = resample_metrics(scorer, labels, first_predictions, unit_ids, row_ids)
        second_resamples = resample_metrics(scorer, labels, second_predictions, unit_ids, row_ids)
        intervals = compute_intervals(scorer, labels, first_predictions, unit_ids, first_resamples)
        lower_bound, upper_bound = intervals["score"]
        covered_count += lower_bound <= true_score <= upper_bound
        first_score = scorer.compute_score(labels, first_predictions, unit_ids)
        difference = first_score - scorer.compute_score(labels, second_predictions, unit_ids)
        test_result = run_paired_test(difference, first_resamples["score"], second_resamples["score"], unit_count)
        false_positive_count += test_result.p < 0.05
    return covered_count / trial_count, false_positive_count / trial_count
