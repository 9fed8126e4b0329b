"""The confidence below which an extractive model abstains."""

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError
from evalharness.scoring.squad_metrics import compute_answer_f1
from evalharness.tasks.examples import Examples


def fit_threshold(training: Examples, answers: Array, confidences: Array) -> float:
    """Return the threshold that maximizes F1, with answerable and unanswerable questions weighted equally."""
    class_sizes = np.bincount(training.labels, minlength=2)
    if not class_sizes.all():
        raise InputError(
            "the no-answer threshold needs training questions with and without answers; raise --train-limit"
        )
    pairs = zip(training.targets, answers, strict=True)
    gains = [compute_answer_f1(accepted, answer) - compute_answer_f1(accepted, "") for accepted, answer in pairs]
    levels, level_indices = np.unique(-confidences, return_inverse=True)  # in descending order of confidence
    best_index = int(np.append(0, np.bincount(level_indices, gains / class_sizes[training.labels]).cumsum()).argmax())
    edges = -np.concatenate([levels[:1] - 2, levels, levels[-1:] + 2])
    return float(edges[best_index : best_index + 2].mean())


def apply_threshold(answers: Array, confidences: Array, threshold: float | None) -> Array:
    return answers if threshold is None else np.where(confidences > threshold, answers, "")
