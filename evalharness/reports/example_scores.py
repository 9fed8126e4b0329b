"""The quality of each stored prediction, from the task's metric or its kind."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from evalharness.common.arrays import Array, to_object_array
from evalharness.common.errors import InputError, format_error
from evalharness.kinds.registry import KINDS
from evalharness.results.comparability import get_score_metrics
from evalharness.results.record import Result
from evalharness.results.store import restore_array
from evalharness.scoring.metric import PLUGIN_METRICS, Scorer
from evalharness.scoring.ties import expand_ties

type Columns = Mapping[str, Sequence[Any]]

_RELATIVE_TOLERANCE = 1e-6  # above the rounding error of float32


def compute_quality_differences(result: Result, labels: Sequence[Any], first: Columns, second: Columns) -> Array:
    """Return each example's quality in `first` minus that in `second`, or 0 where the difference is negligible."""
    qualities = [_score_with_metric(result, labels, columns) for columns in (first, second)]
    if qualities[0] is not None and qualities[1] is not None:
        return np.where(np.isclose(qualities[0], qualities[1], _RELATIVE_TOLERANCE, 0), 0, qualities[0] - qualities[1])
    differences = _score_with_kind(result, labels, first) - _score_with_kind(result, labels, second)
    return np.where(np.abs(differences) > KINDS[result.data.kind].min_example_difference, differences, 0)


def _expand_rows(labels: Sequence[Any], columns: Columns) -> tuple[Sequence[Any], Sequence[Any], Array, Array]:
    """Return the label, value, row index and weight of each prediction in `columns`, including tied predictions."""
    if "tied" not in columns:
        return labels, columns["prediction"], np.arange(len(labels)), np.ones(len(labels))
    row_indices, values, weights = expand_ties(to_object_array(columns["prediction"]), to_object_array(columns["tied"]))
    return [labels[index] for index in row_indices], values.tolist(), row_indices, weights


def _score_with_metric(result: Result, labels: Sequence[Any], columns: Columns) -> Array | None:
    """Return each example's quality if a built-in kind is scored by plug-in metrics that are means over rows."""
    names = get_score_metrics(result)
    if not (result.data.metric_revision and result.data.kind in KINDS.builtins):
        return None
    if not all(name in PLUGIN_METRICS for name in names):
        return None
    labels, values, row_indices, weights = _expand_rows(labels, columns)
    targets, predictions, units = restore_array(labels), restore_array(values), row_indices[:, None]
    try:
        scorer = Scorer({name: PLUGIN_METRICS[name] for name in names})
        with np.errstate(all="raise"):
            rows = (slice(index, index + 1) for index in range(len(targets)))
            scores = np.array([scorer.compute_score(targets[row], predictions[row], units[:1]) for row in rows])
        is_row_mean = np.isclose(scores.mean(), scorer.compute_score(targets, predictions, units), atol=0)
    except Exception:  # a metric such as a correlation is undefined for one row
        return None
    return scorer.sign * np.bincount(row_indices, weights * scores) if is_row_mean else None


def _score_with_kind(result: Result, labels: Sequence[Any], columns: Columns) -> Array:
    labels, values, row_indices, weights = _expand_rows(labels, columns)
    kind, location = KINDS[result.data.kind], f"{result.task}: score_examples of the kind '{result.data.kind}'"
    try:
        scores = np.asarray(kind.score_examples(copy(labels), copy(values)), float)
    except Exception as error:
        raise InputError(f"{location} should return one number per example: {format_error(error)}") from error
    if scores.shape != (len(labels),):
        raise InputError(f"{location} should return shape ({len(labels)},), but returned {scores.shape}")
    return np.bincount(row_indices, weights * scores)
