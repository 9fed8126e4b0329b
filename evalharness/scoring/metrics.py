"""Metrics of classes and numbers, and combinators that build metrics.

An undefined metric, such as the correlation of a constant, is 0. A metric over no rows is NaN.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from evalharness.common.arrays import Array
from evalharness.scoring.metric import Metric, MetricFactory, WeightedMetric


def prepare_mean(values: Array, shares: Array | float = 1.0) -> WeightedMetric:
    """Return the weighted mean of `values`. `shares` multiply the row weights."""
    terms = values.astype(np.float64) * shares
    return lambda weights: float((weights * terms).sum() / total) if (total := (weights * shares).sum()) else math.nan


def average_over_rows(score_row: Callable[[Any, Any], float]) -> MetricFactory:
    """Build the `prepare` function of a metric that is a mean over rows.

    Args:
        score_row: Takes one row's target and prediction, and returns a number.

    Returns:
        The `prepare` argument of `Metric`.
    """
    return lambda targets, predictions, units: prepare_mean(np.array(list(map(score_row, targets, predictions))))


def prepare_accuracy(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
    return prepare_mean(targets == predictions)


def _prepare_unit_fraction(values: Array, units: Array, predicate: Callable[[Array, Array], Array]) -> WeightedMetric:
    """Return the fraction of units for which `predicate(minimum, maximum)` of their `values` is true."""
    _, first_row_indices, indices, unit_sizes = np.unique(
        units[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    minima, maxima = values[first_row_indices], values[first_row_indices]
    np.minimum.at(minima, indices, values)
    np.maximum.at(maxima, indices, values)
    return prepare_mean(predicate(minima, maxima)[indices], 1 / unit_sizes[indices])


def _prepare_unit_accuracy(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
    return _prepare_unit_fraction(targets == predictions, units, np.logical_and)


def _prepare_unit_parity(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
    return _prepare_unit_fraction(predictions, units, lambda minima, maxima: (minima == maxima) & (minima >= 0))


def _prepare_from_class_totals(
    formula: Callable[[Array, Array, Array], float], targets: Array, predictions: Array, units: Array
) -> WeightedMetric:
    """`formula` takes the per-class totals of actual, predicted and correct rows."""
    class_count = int(max(targets.max(), predictions.max(), 1)) + 2
    predictions = predictions % class_count  # −1, for no prediction, becomes a last class that no row has
    cells, cell_indices = np.unique(targets * class_count + predictions, return_inverse=True)
    actual, predicted = np.divmod(cells, class_count)

    def compute_metric(weights: Array) -> float:
        totals = np.bincount(cell_indices, weights)  # the only pass over the rows
        class_weight_pairs = (actual, totals), (predicted, totals), (actual, totals * (actual == predicted))
        return formula(*(np.bincount(classes, counts, class_count) for classes, counts in class_weight_pairs))

    return compute_metric


def _compute_binary_f1(actual: Array, predicted: Array, correct: Array) -> float:
    return _divide_or_zero(2 * correct[1], actual[1] + predicted[1])


def _compute_macro_f1(actual: Array, predicted: Array, correct: Array) -> float:
    is_present = actual + predicted > 0
    is_present[-1] = False
    return _divide_or_zero((2 * correct[is_present] / (actual + predicted)[is_present]).sum(), int(is_present.sum()))


def _compute_mcc(actual: Array, predicted: Array, correct: Array) -> float:
    total = actual.sum()
    variance_product = (total**2 - actual @ actual) * (total**2 - predicted @ predicted)
    return _divide_or_zero(correct.sum() * total - actual @ predicted, np.sqrt(variance_product))


def prepare_pearson(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
    return partial(_compute_correlation, targets.astype(np.float64), predictions.astype(np.float64))


def prepare_spearman(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
    x, y = (np.unique(values, return_inverse=True)[1] for values in (targets, predictions))
    return lambda weights: _compute_correlation(compute_ranks(x, weights), compute_ranks(y, weights), weights)


def compute_ranks(tie_indices: Array, weights: Array | None = None) -> Array:
    # SciPy's `rankdata` takes no weights, and importing it would add over half a second to `compare`.
    tie_sizes = np.bincount(tie_indices, weights)
    return (np.cumsum(tie_sizes) - tie_sizes / 2)[tie_indices]


def _compute_correlation(x: Array, y: Array, weights: Array) -> float:
    def subtract_mean(values: Array) -> Array:
        values = values - values[weights.argmax()]  # so that a constant becomes exactly zero
        return values - _divide_or_zero((weights * values).sum(), weights.sum())

    x, y = subtract_mean(x), subtract_mean(y)
    variance_product = (weights * x**2).sum() * (weights * y**2).sum()
    return _divide_or_zero((weights * x * y).sum(), np.sqrt(variance_product))


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


def _is_known(predictions: Array) -> Array:
    """The prediction for a row with an out-of-vocabulary word is NaN or the empty string."""
    return ~np.isnan(predictions) if predictions.dtype.kind == "f" else predictions != ""


def replace_unknown_with_zero(prepare: MetricFactory) -> MetricFactory:
    return lambda targets, predictions, units: prepare(targets, np.nan_to_num(predictions), units)


def restrict_to_known(prepare: MetricFactory) -> MetricFactory:
    def prepare_known_rows(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
        if not (is_known := _is_known(predictions)).any():
            return lambda weights: math.nan
        compute_metric = prepare(targets[is_known], predictions[is_known], units[is_known])
        return lambda weights: compute_metric(weights[is_known])

    return prepare_known_rows


COVERAGE = Metric(lambda targets, predictions, units: prepare_mean(_is_known(predictions)), has_interval=False)
CLASS_METRICS = {
    "accuracy": Metric(prepare_accuracy, splits_ties=True),
    **{
        name: Metric(partial(_prepare_from_class_totals, formula), splits_ties=True, weighs_classes_equally=True)
        for name, formula in (("macro_f1", _compute_macro_f1), ("mcc", _compute_mcc))
    },
    "exact_match": Metric(_prepare_unit_accuracy),
    "gender_parity": Metric(_prepare_unit_parity),
}
_BINARY_F1 = Metric(partial(_prepare_from_class_totals, _compute_binary_f1), splits_ties=True)
BINARY_METRICS = CLASS_METRICS | {"f1": _BINARY_F1, "f1a": _BINARY_F1}  # "f1a" is MultiRC's name for it
CORRELATION_METRICS = {"pearson": Metric(prepare_pearson), "spearman": Metric(prepare_spearman)}
