"""LSA, pLSA, NMF and LDA: fits topics to a count matrix on disk, and infers the topic weights of texts."""

import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from evalharness.common import progress
from evalharness.common.arrays import Array, Vectors, normalize_rows
from evalharness.common.gensim_process.client import call_gensim

type Method = Literal["lsa", "plsa", "nmf", "lda"]

_LOSSES = {"nmf": "frobenius", "plsa": "kullback-leibler"}  # pLSA is NMF with the KL divergence
_ROW_BATCH_SIZE, _TERM_BATCH_SIZE = 2048, 4096  # rows per training batch, and terms per LDA inference batch
_MIN_EPOCHS, _MIN_UPDATES = 3, 30
_FOLD_IN_STEPS, _POSTERIOR_STEPS = 30, 20
_TOP_TERM_COUNT = 10


class DiskBackedMatrix:
    """The non-zero rows of `blocks`, stored in `directory` between passes."""

    def __init__(self, blocks: Iterable[Vectors], directory: Path) -> None:
        self.paths, self.row_count = [], 0
        for index, block in enumerate(blocks):
            self.paths.append(directory / f"{index}.npz")
            sparse.save_npz(self.paths[-1], rows := block[np.diff(block.indptr) > 0], compressed=False)
            self.row_count, self.column_count = self.row_count + rows.shape[0], rows.shape[1]
        self.updates_per_epoch = math.ceil(self.row_count / _ROW_BATCH_SIZE)

    def __iter__(self) -> Iterator[Vectors]:
        return (block for block in map(sparse.load_npz, self.paths) if block.nnz)

    def sample_batches(self, epochs: int, seed: int) -> Iterator[Vectors]:
        rng = np.random.RandomState(seed)
        with progress.track_step("  fitting topics", epochs * self.row_count) as advance:
            for index in (index for _ in range(epochs) for index in rng.permutation(len(self.paths))):
                block = sparse.load_npz(self.paths[index])
                if (order := rng.permutation(block.shape[0])).size:
                    yield from map(block.__getitem__, np.array_split(order, math.ceil(len(order) / _ROW_BATCH_SIZE)))
                advance(len(order))


@contextmanager
def spill_to_disk(blocks: Iterable[Vectors]) -> Iterator[DiskBackedMatrix]:
    with tempfile.TemporaryDirectory() as directory:
        yield DiskBackedMatrix(blocks, Path(directory))


def fit_topics(method: Method, matrix: DiskBackedMatrix, idf: Array, dim: int, epochs: int | None, seed: int) -> Array:
    """Return up to `dim` topics of `matrix`, as a (topics, terms) array."""
    if method == "lsa":
        options = {"block_paths": matrix.paths, "term_count": matrix.column_count, "dim": dim, "seed": seed}
        with progress.track_step("  fitting topics", matrix.row_count) as advance:
            return call_gensim("fit_lsa", advance, **options)["topics"]
    epochs = epochs or max(_MIN_EPOCHS, math.ceil(_MIN_UPDATES / matrix.updates_per_epoch))
    if method == "lda":
        return _fit_lda(matrix, idf, dim, epochs, seed)
    topics = _fit_nmf(method, matrix.sample_batches(epochs, seed), matrix.updates_per_epoch, dim, seed)
    return _normalize_sums(topics) if method == "plsa" else topics


def _normalize_sums(values: Array, axis: int = 1) -> Array:
    return values / values.sum(axis=axis, keepdims=True).clip(min=1e-30)


def _fit_nmf(method: Method, batches: Iterable[Vectors], updates_per_epoch: int, dim: int, seed: int) -> Array:
    from sklearn.decomposition import MiniBatchNMF
    from sklearn.exceptions import ConvergenceWarning

    forget_factor = 0.5 ** (1 / updates_per_epoch)  # `partial_fit` applies the factor per call, so 0.5 per epoch
    model = MiniBatchNMF(dim, beta_loss=_LOSSES[method], forget_factor=forget_factor, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for batch in batches:
            model.partial_fit(batch)
    return model.components_.astype(np.float32)


def _fit_lda(matrix: DiskBackedMatrix, idf: Array, dim: int, epochs: int, seed: int) -> Array:
    """Fit variational LDA, initialized with NMF: from a random initialization it converges to incoherent topics."""
    from scipy.special import digamma
    from sklearn.decomposition import LatentDirichletAllocation

    term_totals = sum(block.sum(axis=0) for block in matrix)
    tfidf_batches = (normalize_rows(batch * idf) for batch in matrix.sample_batches(math.ceil(epochs / 3), seed))
    nmf_topics = _fit_nmf("nmf", tfidf_batches, matrix.updates_per_epoch, dim, seed)
    # With scikit-learn's default learning rate, the topics change negligibly on a small corpus.
    schedule = {"learning_offset": 1, "learning_decay": 0.5, "batch_size": _ROW_BATCH_SIZE}
    model = LatentDirichletAllocation(dim, total_samples=matrix.row_count, random_state=seed, **schedule)
    model.partial_fit(next(iter(matrix))[:1])  # creates the attributes that are replaced below
    model.components_ = topics = (_normalize_sums(nmf_topics, axis=0) * term_totals + 0.5).astype(np.float32)
    model.exp_dirichlet_component_ = np.exp(digamma(topics) - digamma(topics.sum(axis=1, keepdims=True)))
    for batch in matrix.sample_batches(epochs, seed):
        model.partial_fit(batch)
    return model.components_.astype(np.float32)


def infer_topics(method: Method, topics: Array, matrix: Vectors) -> Array:
    """Return the topic weights of each row of `matrix`: deterministic, not thresholded, and zero for a zero row."""
    if method == "lsa":
        return matrix @ topics.T
    weights, has_terms = np.zeros((matrix.shape[0], len(topics)), np.float32), np.diff(matrix.indptr) > 0
    if has_terms.any():
        rows = matrix[has_terms]
        weights[has_terms] = _infer_lda(topics, rows) if method == "lda" else _infer_nmf(method, topics, rows)
    return weights


def _infer_nmf(method: Method, topics: Array, matrix: Vectors) -> Array:
    from sklearn.decomposition import non_negative_factorization
    from sklearn.exceptions import ConvergenceWarning

    # tol=0, because the stopping criterion depends on the entire batch. The first step cancels the initial scale.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights, _, _ = non_negative_factorization(
            matrix, H=topics, update_H=False, solver="mu", beta_loss=_LOSSES[method], tol=0, max_iter=_FOLD_IN_STEPS
        )
    return _normalize_sums(weights) if method == "plsa" else weights


def _infer_lda(topics: Array, matrix: Vectors) -> Array:
    """Run collapsed variational inference (Asuncion et al., 2009), which excludes each token from its own update.

    The posterior is exact for a one-word text, to which scikit-learn's inference assigns a single topic.
    """
    term_likelihoods, prior, weights = _normalize_sums(topics).T.copy(), 1 / len(topics), []
    batch_starts = np.flatnonzero(np.diff(matrix.indptr[:-1] // _TERM_BATCH_SIZE)) + 1
    for row_indices in np.split(np.arange(matrix.shape[0]), batch_starts):
        batch = matrix[row_indices]
        entry_counts = sparse.csr_array((batch.data, np.arange(batch.nnz), batch.indptr))
        likelihoods, token_weights = term_likelihoods[batch.indices], batch.data.clip(max=1)[:, None]
        posteriors = np.zeros_like(likelihoods)
        for _ in range(_POSTERIOR_STEPS):
            topic_counts = (entry_counts @ posteriors).repeat(np.diff(batch.indptr), axis=0)
            posteriors = likelihoods * ((topic_counts - token_weights * posteriors).clip(min=0) + prior)
            posteriors /= posteriors.sum(axis=1, keepdims=True)
        weights.append((entry_counts @ posteriors + prior) / (batch.sum(axis=1)[:, None] + 1))
    return np.vstack(weights)


def summarize_topics(topics: Array, matrix: DiskBackedMatrix, terms: list[str]) -> dict[str, Any]:
    """Return the top `terms` of each topic, and the coherence: the mean text-level NPMI of term pairs, in [-1, 1]."""
    top_columns = np.stack([np.argsort(-np.abs(topic), kind="stable")[:_TOP_TERM_COUNT] for topic in topics])
    columns, indices = np.unique(top_columns, return_inverse=True)
    probabilities = np.zeros((len(columns), len(columns)))
    for block in matrix:
        has_term = (block[:, columns] > 0).astype(np.float64)
        probabilities += (has_term.T @ has_term).toarray() / matrix.row_count
    left_indices, right_indices = (indices[:, ranks] for ranks in np.triu_indices(indices.shape[1], 1))
    joint, marginal = probabilities[left_indices, right_indices] + 1e-12, probabilities.diagonal()
    npmi = np.log(joint / (marginal[left_indices] * marginal[right_indices])) / -np.log(joint)
    top_terms = [" ".join(terms[column] for column in row) for row in top_columns]
    return {"coherence": float(npmi.mean()) if npmi.size else 0.0, "topics": top_terms}
