"""Select among scored classes or choices, and represent choices as pairs of texts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evalharness.common.arrays import Array, to_object_array
from evalharness.common.digests import compute_digest
from evalharness.protocols.evaluator import Predictions
from evalharness.scoring.ties import Ties
from evalharness.tasks.examples import Examples

_MAX_NEGATIVE_COUNT = 4  # wrong choices per training example; ReCoRD has a dozen or more
_TIE_TOLERANCE = 5e-7  # relative; the float32 rounding error between the scores of identical inputs


def build_choice_pairs(examples: Examples) -> tuple[list[list[str]], Array]:
    """Return the columns of questions and choices, and each pair's example index."""
    assert examples.choices is not None
    example_indices = np.repeat(np.arange(len(examples)), list(map(len, examples.choices)))
    questions = [examples.texts[0][index] for index in example_indices]
    return [questions, [text for choices in examples.choices for text in choices]], example_indices


def split_by_example(values: Array, example_indices: Array) -> list[Array]:
    return np.split(values, np.flatnonzero(np.diff(example_indices)) + 1)


def select_best(examples: Examples, scores: Sequence[Array]) -> Predictions:
    """Predict the class or choice with the highest score, or −1 if all scores are −inf.

    Metrics split the credit for a tie. A submission file needs one answer, which a hash of the texts selects.
    """
    indices = []
    for row, row_scores in enumerate(scores):
        best_indices = _find_best_indices(row_scores.tolist())
        if len(best_indices) > 1:
            best_indices = _sort_by_content(examples, row, best_indices, seed=0)
        indices.append([*best_indices, -1][0])
    score_lists = to_object_array([row_scores.tolist() for row_scores in scores])
    return Predictions(examples.convert_choice_indices(np.array(indices)), score_lists)


def find_tied_predictions(examples: Examples, scores: Array | None) -> Ties:
    """Return each row's tied predictions, or None if no row has a tie."""
    ties = [
        indices if len(indices) > 1 else []
        for indices in map(_find_best_indices, [] if scores is None else scores.tolist())
    ]
    if not any(ties):
        return None
    if examples.answers is not None and examples.choice_names is not None:
        ties = [[names[index] for index in indices] for names, indices in zip(examples.choice_names, ties, strict=True)]
    return to_object_array(ties)


def _find_best_indices(scores: list[float]) -> list[int]:
    max_score = max(scores)
    threshold = max_score - _TIE_TOLERANCE * max(abs(max_score), 0.01)
    return [index for index, score in enumerate(scores) if score >= threshold] if max_score > -np.inf else []


def _sort_by_content(examples: Examples, row: int, indices: list[int], seed: int) -> list[int]:
    """Return the choices' `indices` in a pseudo-random order that does not depend on their positions."""
    texts = [column[row] for column in examples.texts]
    names = range(max(indices, default=0) + 1) if examples.choices is None else examples.choices[row]
    return sorted(indices, key=lambda index: compute_digest(seed, texts, names[index]))


def subsample_negatives(examples: Examples, seed: int) -> tuple[Examples, list[Array]]:
    """Return `examples` with at most `_MAX_NEGATIVE_COUNT` wrong choices each, and masks of correct choices."""
    assert examples.choices is not None and examples.choice_names is not None
    choices, choice_names, correct_masks = [], [], []
    for row, names in enumerate(examples.choice_names):
        if examples.answers is None:
            is_correct = np.arange(len(names)) == examples.labels[row]
        else:
            is_correct = np.array([name in examples.answers[row] for name in names])
        negative_indices = _sort_by_content(examples, row, np.flatnonzero(~is_correct).tolist(), seed)
        indices = np.flatnonzero(is_correct).tolist() + negative_indices[:_MAX_NEGATIVE_COUNT]
        indices = _sort_by_content(examples, row, indices, seed + 1)
        choices.append([examples.choices[row][index] for index in indices])
        choice_names.append([names[index] for index in indices])
        correct_masks.append(is_correct[indices])
    labels = np.array([is_correct.argmax() for is_correct in correct_masks])
    subset = replace(examples, choices=to_object_array(choices), choice_names=to_object_array(choice_names))
    return replace(subset, labels=labels), correct_masks
