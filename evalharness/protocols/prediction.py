"""Calls an evaluator: withholds the scored labels, cross-validates, and validates the predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from evalharness.common.arrays import to_object_array
from evalharness.common.errors import InputError
from evalharness.common.registry import require_instance
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.stats import InferenceStats
from evalharness.protocols.cross_validation import merge_folds, split_folds
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.tasks.examples import Examples
from evalharness.tasks.row_values import convert_row_values
from evalharness.tasks.split_table import NO_LABEL


def predict_examples(evaluator: Evaluator, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
    """Return the predictions of `evaluator` for `job.evaluation`, as arrays."""
    if evaluator.cross_validates or job.training or job.pool:
        job = replace(job, evaluation=_withhold_labels(job.evaluation))
    if evaluator.cross_validates and job.pool:
        folds = split_folds(job, evaluator.fold_count)
        outputs = zip(evaluator.predict_folds(job, folds, engine), folds, strict=True)
        predictions = merge_folds(folds, [_validate_predictions(evaluator, *output) for output in outputs])
    else:
        predictions = evaluator.predict(replace(job, pool=job.pool and _withhold_labels(job.pool)), engine)
    return _validate_predictions(evaluator, predictions, job)


def _withhold_labels(examples: Examples) -> Examples:
    # Built-in evaluators test whether `answers` is None, so it is emptied instead of removed.
    answers, spans = examples.answers, examples.spans
    if answers is not None:
        answers, spans = to_object_array([[] for _ in answers]), None if spans is None else np.zeros_like(spans)
    return replace(examples, labels=np.full(len(examples), NO_LABEL), answers=answers, spans=spans, is_labelled=False)


def _validate_predictions(evaluator: Evaluator, predictions: Any, job: EvaluationJob) -> Predictions:
    ids = job.evaluation.ids
    try:
        output: Predictions = require_instance(predictions, Predictions)
        require_instance(output.stats, InferenceStats)
        if getattr(output.values, "shape", ())[1:] == (1,) and job.evaluation.answers is None:
            raise InputError(f"'values' has the shape {output.values.shape}; expected ({len(ids)},)")
        if isinstance(output.notes, str):
            raise InputError("'notes' is a string; expected a list of strings")
        values = convert_row_values(output.values, "values", ids, evaluator.allows_missing)
        scores = output.scores
        is_matrix = isinstance(scores, np.ndarray) and scores.dtype.kind == "f" and scores.shape[:-1] == ids.shape
        if scores is not None and not is_matrix:
            scores = convert_row_values(scores, "scores", ids, allows_missing=True)
    except (InputError, TypeError) as error:
        name = f"{type(evaluator).__module__}.{type(evaluator).__name__}"
        raise InputError(f"{name}.predict returned invalid predictions: {error}") from None
    return replace(output, values=values, scores=scores)
