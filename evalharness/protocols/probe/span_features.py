"""The span probe's features of a question and a passage, which are encoded separately."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalharness.backends.capabilities import TokenVectors
from evalharness.common import progress
from evalharness.common.arrays import Array, Vectors, is_dense
from evalharness.common.errors import InputError
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.tasks.examples import Examples

_PCA_DIMENSION = 256  # bounds the head's size and the memory for any model
_SKETCH_DIMENSION = 512  # output dimension of the random projection of sparse vectors
_PASSAGE_BATCH_SIZE = 512
_INVERSE_TEMPERATURE = 20


class SpanInput(NamedTuple):
    """The questions of one passage share the arrays `tokens`, `offsets` and `word_boundaries`."""

    tokens: Array  # (passage tokens, dimensions)
    offsets: Array
    word_boundaries: Array  # (passage tokens, 2): whether each token starts a word, and whether it ends a word
    question: Array  # a constant 1, the question's mean token, and its first two tokens
    matches: Array  # (passage tokens, 3): each token's similarity to the question's tokens


class SpanFeaturizer:
    """Standardises and whitens tokens, with statistics from the first batch of passages."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.RandomState(seed)
        self._sketch: Array | None = None
        self._basis: Array | None = None

    def build_inputs(self, examples: Examples, provider: EmbeddingProvider, is_scored: bool) -> list[SpanInput]:
        rows_by_passage = defaultdict(list)
        for row, passage in enumerate(examples.texts[1]):
            rows_by_passage[passage].append(row)
        groups, inputs = list(rows_by_passage.items()), dict[int, SpanInput]()
        batch_count = -(-len(groups) // _PASSAGE_BATCH_SIZE)
        with progress.track_step("  encoding", batch_count) as advance:
            for start in range(batch_count):  # strided, so that the first batch is a representative sample for PCA
                inputs.update(self._build_batch(dict(groups[start::batch_count]), examples, provider, is_scored))
                advance(1)
        return [inputs[row] for row in range(len(examples))]

    def _build_batch(
        self, rows_by_passage: dict[str, list[int]], examples: Examples, provider: EmbeddingProvider, is_scored: bool
    ) -> Iterator[tuple[int, SpanInput]]:
        passages = provider.embed_tokens(list(rows_by_passage), is_scored)
        question_texts = [examples.texts[0][row] for row_indices in rows_by_passage.values() for row in row_indices]
        questions = iter(provider.embed_tokens(question_texts, is_scored))
        basis = self._basis = self._fit_basis(passages) if self._basis is None else self._basis
        for (text, row_indices), passage in zip(rows_by_passage.items(), passages, strict=True):
            vectors = self._standardize_vectors(passage.vectors)
            shared_fields = vectors @ basis, passage.offsets, _find_word_boundaries(text, passage.offsets)
            unit_vectors = _normalize_vectors(vectors)
            for row in row_indices:
                question = self._standardize_vectors(next(questions).vectors)
                projected_tokens = np.vstack([question @ basis, np.zeros((2, basis.shape[1]), np.float32)])
                mean_token = projected_tokens.sum(axis=0) / max(len(question), 1)
                features: list[Array] = [np.ones(1), mean_token, *projected_tokens[:2]]
                matches = _compute_match_features(unit_vectors @ _normalize_vectors(question).T)
                yield row, SpanInput(*shared_fields, np.concatenate(features, dtype=np.float32), matches)

    def _fit_basis(self, passages: list[TokenVectors]) -> Array:
        if not is_dense(vectors := passages[0].vectors):
            self._sketch = self._rng.standard_normal((vectors.shape[1], _SKETCH_DIMENSION)).astype(np.float32)
        sample = np.vstack([self._apply_sketch(passage.vectors) for passage in passages])
        if not len(sample):
            raise InputError("the training passages have no tokens")
        self._mean, std = sample.mean(axis=0), sample.std(axis=0)
        self._scale = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-5 * std.max())
        sample = (sample - self._mean) * self._scale
        variances, directions = np.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
        variances, directions = variances[-_PCA_DIMENSION:], directions[:, -_PCA_DIMENSION:]
        return (directions / np.sqrt(np.maximum(variances, 1e-3) * len(variances))).astype(np.float32)

    def _apply_sketch(self, vectors: Vectors) -> Array:
        return vectors if self._sketch is None else vectors @ self._sketch

    def _standardize_vectors(self, vectors: Vectors) -> Array:
        return (self._apply_sketch(vectors) - self._mean) * self._scale


def _normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _compute_match_features(cosines: Array) -> Array:
    """Return each token's highest cosine, its fourth power, and its softmax share of the question's tokens."""
    max_cosines, weights = cosines.max(axis=1, initial=0), np.exp(_INVERSE_TEMPERATURE * cosines)
    shares = (weights / weights.sum(axis=0) * np.maximum(cosines, 0)).sum(axis=1)  # higher for rare words
    return np.column_stack([max_cosines, max_cosines**4, shares])


def _find_word_boundaries(text: str, offsets: Array) -> Array:
    is_alphanumeric = np.fromiter(map(str.isalnum, f" {text} "), bool, len(text) + 2)
    return ~(is_alphanumeric[offsets] & is_alphanumeric[offsets + 1])
