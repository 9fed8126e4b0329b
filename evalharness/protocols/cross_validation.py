"""Cross-validation, for a task that has no separate training split."""

import math
from dataclasses import replace

import numpy as np

from evalharness.common.arrays import Array, to_object_array
from evalharness.inference.stats import InferenceStats
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.tasks.sampling import assign_folds, drop_choice_labels, slice_rows


def split_folds(job: EvaluationJob, fold_count: int) -> list[EvaluationJob]:
    """Return a job for each fold that has a scored row. Folds partition `job.pool`, whichever rows are scored."""
    pool, evaluation = job.pool, job.evaluation
    assert pool and pool.row_indices is not None and evaluation.row_indices is not None
    pool_folds = assign_folds(pool, fold_count, job.seed)
    scored_folds = pool_folds[np.argsort(pool.row_indices)][evaluation.row_indices]
    # All folds use one slice, so that they share the embeddings of their training texts.
    slice_size = job.train_limit and math.ceil(job.train_limit * fold_count / (fold_count - 1))
    training_indices = slice_rows(drop_choice_labels(pool), slice_size, job.seed)
    return [
        replace(
            job,
            training=pool.select_rows(training_indices[pool_folds[training_indices] != fold]),
            evaluation=evaluation.select_rows(np.flatnonzero(scored_folds == fold)),
            pool=None,
        )
        for fold in np.unique(scored_folds)
    ]


def merge_folds(folds: list[EvaluationJob], fold_predictions: list[Predictions]) -> Predictions:
    """Concatenate the `fold_predictions` of `folds`, in the split's row order."""
    order = np.argsort(np.concatenate([np.asarray(fold.evaluation.row_indices) for fold in folds]))
    scores = [predictions.scores for predictions in fold_predictions if predictions.scores is not None]
    return Predictions(
        _concatenate_rows([predictions.values for predictions in fold_predictions])[order],
        _concatenate_rows(scores)[order] if len(scores) == len(folds) else None,
        sum((predictions.stats for predictions in fold_predictions), InferenceStats()),
        [penalty for predictions in fold_predictions for penalty in predictions.l2_penalties],
        hyperparameters=[values for predictions in fold_predictions for values in predictions.hyperparameters],
        trials=[trial for predictions in fold_predictions for trial in predictions.trials],
        missing_words=list(dict.fromkeys(word for output in fold_predictions for word in output.missing_words)),
        notes=[note for predictions in fold_predictions for note in predictions.notes],
    )


def _concatenate_rows(arrays: list[Array]) -> Array:
    if len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    # A class that is absent from one fold's training rows may have no column in that fold's scores.
    return to_object_array([row for array in arrays for row in array.tolist()])
