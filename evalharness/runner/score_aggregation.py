"""Computes a result's scores from the predictions of one or more seeds."""

from base64 import b64encode
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError
from evalharness.kinds.registry import KINDS
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.results.record import MetricFormat
from evalharness.runner.repeated_runs import PredictionSets
from evalharness.scoring.bootstrap import average_seed_resamples, resample_metrics
from evalharness.scoring.intervals import compute_intervals, compute_percentile_interval
from evalharness.scoring.metric import Scorer


def compute_score_fields(
    job: EvaluationJob, prediction_sets: PredictionSets, is_contaminated: Array | None
) -> dict[str, Any]:
    """Return the score fields of a `Result`. The score of each variant is reported as a breakdown."""
    fields, variant_job = _score_predictions(job, prediction_sets.main), replace(job, scorer=Scorer(job.scorer.metrics))
    variants = {
        name: _score_predictions(variant_job, variant_predictions)
        for name, variant_predictions in prediction_sets.variants.items()
    }
    if is_contaminated is not None and (indices := np.flatnonzero(~is_contaminated)).size:
        clean_job = replace(variant_job, evaluation=job.evaluation.select_rows(indices))
        variants["clean"] = _score_predictions(
            clean_job, [predictions.select_rows(indices) for predictions in prediction_sets.main]
        )
    for name, variant in variants.items():
        fields["metrics"][name] = variant["score"]
        fields["intervals"] |= {name: variant["interval"]} if variant["interval"] else {}
    metrics = job.scorer.all_metrics | dict.fromkeys(["score", *variants], job.scorer.primary_metric)
    formats = {name: MetricFormat.model_validate(metric, from_attributes=True) for name, metric in metrics.items()}
    baseline, targets = KINDS[job.task.kind].predict_baseline(job), job.evaluation.targets
    majority_score = np.nan if baseline is None else job.scorer.compute_score(targets, baseline, job.evaluation.units)
    return fields | {
        "status": "scored",
        "breakdowns": [*job.scorer.breakdowns, *variants],
        "metric_formats": {name: value for name, value in formats.items() if value != MetricFormat()},
        "majority": majority_score if np.isfinite(majority_score) else None,
    }


def _score_predictions(job: EvaluationJob, seed_predictions: list[Predictions]) -> dict[str, Any]:
    scorer, targets, units = job.scorer, job.evaluation.targets, job.evaluation.units
    seed_metrics = [
        scorer.compute_metrics(targets, predictions.values, units, predictions.ties) for predictions in seed_predictions
    ]
    metrics = {name: fmean(values[name] for values in seed_metrics) for name in seed_metrics[0]}
    if undefined_metrics := [name for name, value in metrics.items() if not np.isfinite(value)]:
        raise InputError(f"the metric '{undefined_metrics[0]}' is not finite for these predictions")
    seed_resamples = [
        resample_metrics(scorer, targets, predictions.values, units, job.evaluation.ids, predictions.ties)
        for predictions in seed_predictions
    ]
    resamples = {
        name: average_seed_resamples([values[name] for values in seed_resamples]) for name in seed_resamples[0]
    }
    intervals = compute_intervals(
        scorer, targets, seed_predictions[0].values, units, resamples, seed_predictions[0].ties
    )
    if len(seed_predictions) > 1:
        intervals = {name: compute_percentile_interval(resamples[name]) for name in intervals}
    return {
        "score": fmean(metrics[name] for name in scorer.metrics),
        "seed_scores": [fmean(values[name] for name in scorer.metrics) for values in seed_metrics]
        * (len(seed_predictions) > 1),
        "interval": intervals.pop("score", None),
        "metrics": metrics,
        "intervals": intervals,
        "resamples": b64encode(resamples["score"].astype("<f4").tobytes()).decode() if resamples else None,
    }
