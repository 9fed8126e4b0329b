"""Probes on one vector per text, or per marked span."""

from collections.abc import Callable
from dataclasses import replace
from itertools import batched

import numpy as np

from evalharness.common.arrays import Array, Vectors, compute_log_softmax, is_dense, stack_rows
from evalharness.common.size_limits import require_memory
from evalharness.common.spans import find_overlapping_tokens
from evalharness.protocols.array_device import CPU, run_on_device, select_device
from evalharness.protocols.embeddings import EmbeddingProvider, IndexedEmbeddings
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.protocols.multiple_choice import build_choice_pairs, select_best, split_by_example, subsample_negatives
from evalharness.protocols.probe.features import (
    DenseFeaturizer,
    SparseFeaturizer,
    count_parts,
    create_featurizer,
    estimate_feature_bytes,
)
from evalharness.protocols.probe.linear_probe import LinearHead, fit_head
from evalharness.protocols.probe.matrices import FeatureMatrix
from evalharness.protocols.probe.solver import estimate_solver_bytes
from evalharness.tasks.examples import Examples
from evalharness.tasks.sampling import assign_folds

_TUNING_FOLD_COUNT = 5
_MIN_ROWS_FOR_MEMORY_CHECK = 20_000  # the features of fewer rows fit in memory with any model
_TOKEN_BATCH_SIZE = 4096  # rows whose token vectors are in memory at once


class LabelProbe:
    """Logistic regression if the task has classes, and otherwise ridge regression."""

    def __init__(self, job: EvaluationJob, examples: Examples, provider: EmbeddingProvider) -> None:
        def compute_objective(indices: Array, predictions: Predictions) -> float:
            return job.compute_objective(examples.labels[indices], predictions.values, examples.units[indices])

        _require_probe_memory(examples, provider)
        folds, class_count = assign_folds(examples, _TUNING_FOLD_COUNT, job.seed), len(job.task.class_names)
        is_balanced = any(metric.weighs_classes_equally for metric in job.tuning_scorer.metrics.values())
        self._featurizer, self._head = _fit_on_device(
            _embed_examples(examples, provider, is_scored=False),
            provider,
            lambda features: fit_head(features, examples.labels, class_count, is_balanced, folds, compute_objective),
        )

    def predict(self, examples: Examples, provider: EmbeddingProvider) -> Predictions:
        return self._head.predict(self._featurizer.build_matrix(_embed_examples(examples, provider, is_scored=True)))


class ChoiceProbe:
    """Classifies each pair of a question and a choice as correct or wrong, and selects the most probable choice."""

    def __init__(self, job: EvaluationJob, examples: Examples, provider: EmbeddingProvider) -> None:
        def compute_objective(indices: Array, pair_predictions: Predictions) -> float:
            subset = examples.select_rows(np.unique(example_indices[indices]))
            predictions = _select_choices(subset, pair_predictions, example_indices[indices])
            return job.compute_objective(subset.targets, predictions.values, subset.units)

        examples, correct_masks = subsample_negatives(examples, job.seed)
        columns, example_indices = build_choice_pairs(examples)
        labels = np.concatenate(correct_masks).astype(int)
        folds = assign_folds(examples, _TUNING_FOLD_COUNT, job.seed)[example_indices]
        self._featurizer, self._head = _fit_on_device(
            provider.embed_texts(columns, is_scored=False),
            provider,
            lambda features: fit_head(features, labels, 2, False, folds, compute_objective),
        )

    def predict(self, examples: Examples, provider: EmbeddingProvider) -> Predictions:
        columns, example_indices = build_choice_pairs(examples)
        pair_predictions = self._head.predict(
            self._featurizer.build_matrix(provider.embed_texts(columns, is_scored=True))
        )
        predictions = _select_choices(examples, pair_predictions, example_indices)
        return replace(predictions, l2_penalties=pair_predictions.l2_penalties)


def _fit_on_device(
    embeddings: IndexedEmbeddings, provider: EmbeddingProvider, fit_features: Callable[[FeatureMatrix], LinearHead]
) -> tuple[DenseFeaturizer | SparseFeaturizer, LinearHead]:
    featurizer, device = create_featurizer(embeddings), CPU
    if is_dense(embeddings.vectors):
        device = select_device(provider.engine.backend, embeddings.indices.size * embeddings.vectors.shape[1])
    return featurizer, run_on_device(device, lambda device: fit_features(featurizer.build_matrix(embeddings, device)))


def _require_probe_memory(examples: Examples, provider: EmbeddingProvider) -> None:
    """Raise `InputError` before encoding if a probe on `examples` would exceed the available memory."""
    row_count, text_count, dimension = len(examples), len(examples.texts), 0
    if row_count >= _MIN_ROWS_FOR_MEMORY_CHECK:
        sample = provider.engine.embed_texts(examples.texts[0][:1]).vectors
        if is_dense(sample):
            dimension = sample.shape[1] // provider.engine.layer_count
    output_count = len(np.unique(examples.labels)) if examples.labels.dtype.kind == "i" else 1
    required_bytes = estimate_feature_bytes(row_count, text_count, dimension)
    required_bytes += estimate_solver_bytes(row_count, count_parts(text_count) * dimension, output_count, fit_count=2)
    require_memory(required_bytes, f"a probe on {row_count:,} rows", "lower --train-limit")


def _select_choices(examples: Examples, pair_predictions: Predictions, example_indices: Array) -> Predictions:
    assert pair_predictions.scores is not None
    log_odds = split_by_example(pair_predictions.scores[:, 1] - pair_predictions.scores[:, 0], example_indices)
    return select_best(examples, list(map(compute_log_softmax, log_odds)))


def _embed_examples(examples: Examples, provider: EmbeddingProvider, is_scored: bool) -> IndexedEmbeddings:
    if examples.spans is None:
        return provider.embed_texts(examples.texts, is_scored)
    vectors = []
    for batch in batched(range(len(examples)), _TOKEN_BATCH_SIZE):
        spans = [(examples.texts[column][row], *offsets) for row in batch for column, *offsets in examples.spans[row]]
        token_vectors = provider.embed_tokens([text for text, _, _ in spans], is_scored)
        for tokens, (_, start, end) in zip(token_vectors, spans, strict=True):
            vectors.append(_average_rows(tokens.vectors, find_overlapping_tokens(tokens.offsets, start, end)))
    return IndexedEmbeddings(stack_rows(vectors), np.arange(len(vectors)).reshape(len(examples), -1).T)


def _average_rows(vectors: Vectors, indices: Array) -> Vectors:
    """Return a matrix of one row, which is zero if `indices` is empty."""
    from scipy import sparse

    weights = np.zeros((1, vectors.shape[0]), np.float32)
    weights[0, indices] = 1 / max(len(indices), 1)
    return (weights if is_dense(vectors) else sparse.csr_array(weights)) @ vectors
