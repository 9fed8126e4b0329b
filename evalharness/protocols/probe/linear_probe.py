"""A logistic or ridge head whose L2 penalty is selected by cross-validation on its training rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from evalharness.common import progress
from evalharness.common.arrays import Array, compute_log_softmax
from evalharness.common.errors import InputError
from evalharness.protocols.evaluator import Predictions
from evalharness.protocols.probe.features import ImplicitMatrix
from evalharness.protocols.probe.matrices import FeatureMatrix
from evalharness.protocols.probe.solver import ConjugateGradientSolver, Solution

type ScoreFunction[T] = Callable[[Array, T], float]  # takes training row indices and outputs; higher is better

L2_PENALTIES = [10 ** (-exponent / 2) for exponent in range(19)]  # from 1 down to 1e-9
_MAX_STOPPING_PENALTY = 1e-4  # early stopping is disabled for larger penalties
_EARLY_STOPPING_PATIENCE = 2
_TARGET_HELD_OUT_ROWS = 5000  # further folds would add time and little precision
_MAX_BATCHED_OUTPUTS = 32  # of all fits together; with more, sharing a pass over the features saves little
_SEARCH_TOLERANCE = 1e-6  # of a batched search; far below the sampling error of its held-out scores


class LinearHead(NamedTuple):
    l2_penalty: float
    coefficients: Array  # (outputs, features)
    decode_logits: Callable[[Array], Predictions]

    def predict(self, features: FeatureMatrix) -> Predictions:
        logits = np.asarray(features.combine_columns(self.coefficients).T, np.float64)
        return replace(self.decode_logits(logits), l2_penalties=[self.l2_penalty])


def fit_head(
    features: FeatureMatrix,
    labels: Array,
    class_count: int,
    is_balanced: bool,
    folds: Array,
    compute_score: ScoreFunction[Predictions],
) -> LinearHead:
    """Fit a head to `labels`. `class_count` is 0 for regression, and `folds` contains each row's fold index."""
    classes, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2 or folds.max() == 0:
        raise InputError(f"cannot train on {len(labels)} row(s) that all have one label or one unit")
    mean, std = labels.mean(), labels.std()

    def decode_logits(logits: Array) -> Predictions:
        if not class_count:
            return Predictions(logits[:, 0] * std + mean)
        scores = np.full((len(logits), class_count), -np.inf)  # a class without training rows is never predicted
        scores[:, classes] = compute_log_softmax(logits)
        return Predictions(scores.argmax(axis=1), scores)

    targets = class_indices == np.arange(len(classes))[:, None] if class_count else ((labels - mean) / std)[None]
    weights = 1 / class_sizes[class_indices] if is_balanced else np.ones(len(labels))
    best_fit = _search_penalties(
        features, targets, folds, weights, lambda indices, logits: compute_score(indices, decode_logits(logits))
    )
    return LinearHead(*best_fit, decode_logits)


def _search_penalties(
    features: FeatureMatrix, targets: Array, folds: Array, row_weights: Array, compute_score: ScoreFunction[Array]
) -> tuple[float, Array]:
    """Lower the penalty until the held-out score stops improving. Return the best penalty and its coefficients."""
    fold_count = int(min(np.searchsorted(np.cumsum(np.bincount(folds)), _TARGET_HELD_OUT_ROWS), folds.max())) + 1
    held_out_indices = np.flatnonzero(folds < fold_count)
    # One fit per held-out fold, and a last fit on all rows, whose coefficients are returned.
    weights = (folds != np.array([*range(fold_count), -1])[:, None]) * row_weights
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    # A pass over implicit features is costly, so penalties share it, and only the best one is fitted on all rows.
    if is_batched := isinstance(features, ImplicitMatrix):
        batch_size = max(_MAX_BATCHED_OUTPUTS // (fold_count * len(targets)), 1)
        solver = ConjugateGradientSolver(features, targets, batch_size * fold_count)
        path = _solve_in_batches(solver, weights[:-1], batch_size)
    else:
        solver = ConjugateGradientSolver(features, targets, len(weights))
        path = _solve_in_sequence(solver, weights)
    best_key, min_loss, stale_count = (-np.inf, -np.inf), np.inf, 0
    with progress.track_step("  training", len(L2_PENALTIES)) as advance:
        for l2_penalty, solution in zip(L2_PENALTIES, path, strict=True):
            logits, row_losses = solver.read_rows(solution, folds[held_out_indices], held_out_indices)
            objective = float(np.nan_to_num(compute_score(held_out_indices, logits.astype(np.float64)), nan=-1e300))
            loss = float(np.average(row_losses, weights=row_weights[held_out_indices]))
            # With a rare class the metric is flat at first, so a lower loss also counts as an improvement.
            stale_count = 0 if objective > best_key[0] or loss < min_loss else stale_count + 1
            min_loss = min(min_loss, loss)
            if (objective, -loss) > best_key:
                best_key, best_penalty, best_solution = (objective, -loss), l2_penalty, solution.select_fits([-1])
            if stale_count >= _EARLY_STOPPING_PATIENCE and l2_penalty <= _MAX_STOPPING_PENALTY:
                break
            advance(1)
        if is_batched:
            best_solution = solver.solve_fits(weights[-1:], np.array([best_penalty]), best_solution)
    return best_penalty, solver.get_coefficients(best_solution, 0)


def _solve_in_sequence(solver: ConjugateGradientSolver, weights: Array) -> Iterator[Solution]:
    """Yield the solution for `weights` at each penalty, starting from the solutions at the previous two."""
    solution, previous_solution = solver.create_zero_solution(len(weights)), None
    for l2_penalty in L2_PENALTIES:
        penalties = np.full(len(weights), l2_penalty)
        previous_solution, solution = solution, solver.solve_fits(weights, penalties, solution, previous_solution)
        yield solution


def _solve_in_batches(solver: ConjugateGradientSolver, weights: Array, batch_size: int) -> Iterator[Solution]:
    """Yield the solution for `weights` at each penalty, solving up to `batch_size` penalties at once."""
    required_count = sum(l2_penalty >= _MAX_STOPPING_PENALTY for l2_penalty in L2_PENALTIES)
    batches = chain(
        batched(L2_PENALTIES[:required_count], batch_size),
        batched(L2_PENALTIES[required_count:], min(batch_size, _EARLY_STOPPING_PATIENCE)),  # few are solved in vain
    )
    solution, fit_indices = solver.create_zero_solution(len(weights)), np.arange(len(weights))
    for penalties in batches:
        start_indices = np.tile(fit_indices, len(penalties)).tolist()
        solutions = solver.solve_fits(
            weights[start_indices],
            np.repeat(penalties, len(weights)),
            solution.select_fits(start_indices),
            tolerance=_SEARCH_TOLERANCE,
        )
        for index in range(len(penalties)):
            solution = solutions.select_fits((index * len(weights) + fit_indices).tolist())
            yield solution
