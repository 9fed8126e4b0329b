"""Checks one result against its baseline entry."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from evalharness.common.arrays import Array, to_object_array
from evalharness.common.errors import InputError, format_error
from evalharness.gate.baseline import BaselineEntry, ToleranceConfig, replace_nan
from evalharness.reports.prediction_diffs import PredictionDiff, find_prediction_diffs
from evalharness.results.comparability import Dtypes, ScoreIdentity
from evalharness.results.record import DEFAULT_METRIC_FORMAT, MetricFormat, Result
from evalharness.results.store import read_predictions, restore_array
from evalharness.scoring.bootstrap import resample_metrics
from evalharness.scoring.metric import Scorer
from evalharness.scoring.significance import ALPHA, PairedTestResult, run_paired_test

_ROUNDING_ERROR = 1e-8  # relative to the magnitude of a score


@dataclass(frozen=True)
class CheckResult:
    """The outcome of `check` for one model on one task. Scores are not multiplied by their display scale.

    Attributes:
        model: Name of the candidate.
        task: Name of the task.
        outcome: "passed"; "fell" for a regression in either direction; "invalid" if the scores are missing or not
            comparable; or "skipped" if the task applies to neither model.
        reason: Explanation of `outcome`.
        baseline: Score in the baseline.
        score: Score of the candidate.
        change: `score` minus `baseline` as `value`, with its `interval` and `p`.
        partial: Whether less than the official data was used.
        flips: Examples whose quality changed, with the baseline's prediction as `first`.
        metric_format: Direction and display scale of the scores.
    """

    model: str
    task: str
    outcome: Literal["passed", "fell", "invalid", "skipped"]
    reason: str = ""
    baseline: float | None = None
    score: float | None = None
    change: PairedTestResult | None = None
    partial: bool = False
    flips: list[PredictionDiff] = field(default_factory=list)
    metric_format: MetricFormat = DEFAULT_METRIC_FORMAT

    @property
    def passed(self) -> bool:
        """Whether `outcome` is "passed" or "skipped"."""
        return self.outcome in ("passed", "skipped")


class CheckResults(list[CheckResult]):
    """A list of `CheckResult` objects."""

    @property
    def passed(self) -> bool:
        """Whether every result passed."""
        return all(result.passed for result in self)


def build_invalid_result(model: str, reason: str, entry: BaselineEntry | None, result: Result | None) -> CheckResult:
    """Return an "invalid" result with the scores of `entry` and `result`, at least one of which is not None."""
    fields: dict[str, Any] = {}
    if result:
        fields |= {"task": result.task, "score": result.score, "partial": result.partial}
        fields["metric_format"] = result.get_metric_format()
    if entry:
        fields |= {"task": entry.task, "baseline": entry.score}
        if entry.score is not None:  # a failed result records no format
            fields["metric_format"] = entry.metric_format
    return CheckResult(model, outcome="invalid", reason=reason, **fields)


def check_regression(entry: BaselineEntry, result: Result, scorer: Scorer, config: ToleranceConfig) -> CheckResult:
    if entry.score is None and result.status == "not_applicable":
        return CheckResult(result.model, result.task, "skipped", result.reason or "")
    if result.score is None or entry.score is None:
        return build_invalid_result(
            result.model, result.reason or "the baseline has no score for the task", entry, result
        )
    if reason := _get_mismatch_reason(entry, result):
        return build_invalid_result(result.model, reason, entry, result)

    table = read_predictions(result)
    baseline_columns = _read_baseline_columns(entry, result, table)
    is_unchanged = entry.score == result.score and all(
        baseline_columns.get(name) == table.get(name) for name in ("prediction", "tied")
    )
    resamples = result.resampled_scores if is_unchanged else _resample_score(scorer, result, table, baseline_columns)
    change = run_paired_test(result.score - entry.score, result.resampled_scores, resamples, result.units)

    scopes, metric_format = (result.task, result.suite.groups[result.task], result.suite.name), entry.metric_format
    tolerance = next((config.tolerances[name] for name in scopes if name in config.tolerances), config.tolerance)
    regression = -metric_format.sign * change.value
    magnitude = 1 if metric_format.display_scale == 100 else abs(entry.score)
    exceeds_tolerance = regression > tolerance / metric_format.display_scale + _ROUNDING_ERROR * magnitude
    is_insignificant = config.only_significant and change.p is not None and change.p >= ALPHA
    dtype, baseline_dtype = Dtypes.from_result(result).label, Dtypes(entry.dtype, entry.training_dtype).label
    conditions = {
        f"{'fell' if change.value < 0 else 'rose'} by more than {tolerance:g} point(s)": exceeds_tolerance,
        "but not significantly": exceeds_tolerance and is_insignificant,
        f"within the tolerance of {tolerance:g} point(s)": not exceeds_tolerance and regression > 0.0005,
        "the weights differ from the baseline's": entry.revision != result.provenance.revision,
        f"the dtype is {dtype}, but the baseline's is {baseline_dtype}": dtype != baseline_dtype,
    }
    reason = "; ".join(phrase for phrase, applies in conditions.items() if applies)
    outcome: Literal["fell", "passed"] = "fell" if exceeds_tolerance and not is_insignificant else "passed"
    diffs = [] if is_unchanged else find_prediction_diffs(result, table, baseline_columns, table)
    scores = entry.score, result.score
    return CheckResult(
        result.model, result.task, outcome, reason, *scores, change, result.partial, diffs, metric_format
    )


def _read_baseline_columns(entry: BaselineEntry, result: Result, table: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the "prediction" column of `entry` and any "tied" column, in the types of `table`."""
    predictions, current_predictions = entry.flat_predictions, table["prediction"]
    if entry.score == result.score and predictions in (
        list(map(replace_nan, current_predictions)),
        # Earlier releases stored 5 significant digits.
        [replace_nan(float(f"{value:.5g}")) if isinstance(value, float) else value for value in current_predictions],
    ):
        predictions = current_predictions
    elif any(isinstance(value, float) for value in current_predictions):
        predictions = [math.nan if value is None else value for value in predictions]
    ties = [entry.ties.get(index, []) for index in range(entry.n)]
    stored_values = predictions + [value for tied_values in ties for value in tied_values]
    if entry.n != result.n or not _has_valid_types(stored_values, current_predictions, result.data.labels):
        raise InputError(f"the baseline's predictions of {entry.model} on {entry.task} are corrupt")
    return {"prediction": predictions} | ({"tied": ties} if entry.ties else {})


def _has_valid_types(values: list[Any], current_predictions: list[Any], class_names: list[str]) -> bool:
    """Return whether `values` have the types of `current_predictions` and, for classes, are valid indices or -1."""
    types = set(map(type, current_predictions))
    if class_names and types == {int}:
        return all(type(value) is int and -1 <= value < len(class_names) for value in values)
    types |= {int, float} if types & {int, float} else set()
    return types == {type(None)} or all(value is None or type(value) in types for value in values)


def _resample_score(
    scorer: Scorer, result: Result, table: dict[str, list[Any]], baseline_columns: dict[str, list[Any]]
) -> Array | None:
    """Return the resamples of the score of `baseline_columns`, in the precision of those of `result`."""
    units = np.column_stack([table[name] for name in ("unit", "second_unit") if name in table])
    ties = to_object_array(baseline_columns["tied"]) if "tied" in baseline_columns else None
    targets, predictions = restore_array(table["label"]), restore_array(baseline_columns["prediction"])
    try:
        resamples = resample_metrics(scorer, targets, predictions, units, np.array(table["id"]), ties)
    except Exception as error:
        raise InputError(f"{result.task}: cannot score the baseline's predictions: {format_error(error)}") from error
    return resamples["score"].astype(np.float32).astype(np.float64) if resamples else None


def _get_mismatch_reason(entry: BaselineEntry, result: Result) -> str:
    if entry.protocol != result.method:
        return f"the protocol is {result.method}, but the baseline's is {entry.protocol}"
    identity = ScoreIdentity(entry.fingerprints, entry.metric_format)
    if mismatches := identity.find_mismatches(ScoreIdentity.from_result(result)):
        return f"the task's {' and '.join(mismatches)} changed since the baseline"
    return "the task's metric has the direction 'none'" if entry.metric_format.direction == "none" else ""
