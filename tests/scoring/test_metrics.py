"""Metrics and confidence intervals, against SciPy and scikit-learn."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import evalharness
from evalharness.scoring.bootstrap import resample_metrics
from evalharness.scoring.intervals import compute_intervals
from evalharness.scoring.metric import Metric, Scorer
from evalharness.scoring.metrics import BINARY_METRICS, CORRELATION_METRICS, prepare_accuracy
from tests.helpers import STORED_DIRECTORY, read_prediction_table

REFERENCE_METRICS = {
    "accuracy": metrics.accuracy_score,
    "f1": lambda labels, predictions: metrics.f1_score(labels, predictions, zero_division=0),
    "macro_f1": lambda labels, predictions: metrics.f1_score(labels, predictions, average="macro", zero_division=0),
    "mcc": metrics.matthews_corrcoef,
    "pearson": lambda labels, predictions: np.nan_to_num(stats.pearsonr(labels, predictions)[0]),
    "spearman": lambda labels, predictions: np.nan_to_num(stats.spearmanr(labels, predictions)[0]),
}


def build_scorer(metric_name):
    return Scorer({metric_name: (BINARY_METRICS | CORRELATION_METRICS)[metric_name]})


def compute_metric_intervals(metric_name, labels, predictions, rows_per_unit=1):
    row_ids = np.arange(len(labels))
    arguments = build_scorer(metric_name), labels, predictions, row_ids[:, None] // rows_per_unit
    return compute_intervals(*arguments, resample_metrics(*arguments, row_ids))


def compute_wilson_interval(correct_count, row_count):
    return tuple(stats.binomtest(correct_count, row_count).proportion_ci(method="wilson"))


@pytest.mark.slow
@pytest.mark.parametrize("metric_name", REFERENCE_METRICS)
@given(pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=40))
def test_metric_matches_reference(metric_name, pairs):
    labels, predictions = np.array(pairs).T % (2 if metric_name == "f1" else 4)
    with warnings.catch_warnings(action="ignore"):
        expected = REFERENCE_METRICS[metric_name](labels, predictions)
    score = build_scorer(metric_name).compute_score(labels, predictions, np.arange(len(labels))[:, None])
    assert score == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("direction", ["min", "Minimize", "", None])
def test_metric_rejects_invalid_direction(direction):
    with pytest.raises(ValueError, match=f"direction={direction!r} should be 'maximize', 'minimize' or 'none'"):
        Metric(prepare_accuracy, direction=direction)


@pytest.mark.parametrize("display_scale", [0, -1, math.inf, math.nan])
def test_metric_rejects_invalid_display_scale(display_scale):
    with pytest.raises(ValueError, match=f"display_scale={display_scale} should be a positive number"):
        Metric(prepare_accuracy, display_scale=display_scale)


@pytest.mark.slow
@given(row_count=st.integers(20, 500), accuracy=st.floats(0, 1))
def test_accuracy_of_independent_rows_has_wilson_interval(row_count, accuracy):
    correct_count = round(row_count * accuracy)
    intervals = compute_metric_intervals("accuracy", np.ones(row_count), np.arange(row_count) < correct_count)
    assert intervals["accuracy"] == pytest.approx(compute_wilson_interval(correct_count, row_count))


@pytest.mark.slow
@pytest.mark.parametrize("metric_name", ["mcc", "f1", "spearman"])
def test_bootstrap_interval_matches_scipy(metric_name):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    predictions = np.where(rng.random(300) < 0.75, labels, 1 - labels)
    options = {"paired": True, "n_resamples": 600, "method": "percentile", "rng": rng}
    expected = stats.bootstrap((labels, predictions), REFERENCE_METRICS[metric_name], **options).confidence_interval
    intervals = compute_metric_intervals(metric_name, labels, predictions)
    assert intervals[metric_name] == pytest.approx(tuple(expected), abs=0.02)


def test_duplicate_rows_in_a_unit_do_not_narrow_the_interval():
    predictions = (np.arange(100) < 70).repeat(10)
    intervals = compute_metric_intervals("accuracy", np.ones(1000), predictions, rows_per_unit=10)
    assert intervals["accuracy"] == pytest.approx(compute_wilson_interval(70, 100), abs=0.02)


def test_bootstrap_weights_reproduce_stored_resamples():
    scorer, row_ids = build_scorer("accuracy"), np.arange(20)
    scores = resample_metrics(scorer, np.ones(20), row_ids % 2, row_ids[:, None], row_ids)["score"]
    assert scores.std() == pytest.approx(0.5 / 20**0.5, rel=0.1)
    results = evalharness.read_results(STORED_DIRECTORY / "format-1")
    [stored_result] = (result for result in results if result.task == "glue/rte")
    table = read_prediction_table(stored_result)
    columns = (column.to_numpy() for column in (table.label, table.prediction, table[["unit"]], table.id))
    np.testing.assert_allclose(resample_metrics(scorer, *columns)["score"], stored_result.resampled_scores, atol=1e-6)
    assert stored_result.resampled_scores.std() > 0


def test_fewer_than_20_units_have_no_interval():
    assert compute_metric_intervals("accuracy", np.ones(190), np.ones(190), rows_per_unit=10) == {}
