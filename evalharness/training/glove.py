"""GloVe (Pennington, Socher and Manning, 2014): weighted least squares on the logarithms of co-occurrence counts.

The paper updates after each pair of words. Here the pairs are randomly partitioned into sparse matrices,
and AdaGrad performs one step per matrix, which requires three matrix products.
"""

import math
import warnings

import numpy as np
import torch
from scipy import sparse

from evalharness.backends.lexical.embedding_table import EmbeddingTable
from evalharness.common import progress
from evalharness.common.arrays import Vectors
from evalharness.common.errors import InputError
from evalharness.training.config import GloveConfig
from evalharness.training.tokenized_corpus import TokenizedCorpus

_X_MAX, _ALPHA = 10, 0.75  # the weighting of the reference implementation's demo, which suits small corpora
_LEARNING_RATE = 0.2  # with one step per matrix, the paper's rate of 0.05 doubles the training loss
_PAIRS_PER_WORD = 8  # pairs per word and step, so that the update is no slower than the matrix products


def count_cooccurrences(corpus: TokenizedCorpus, window: int) -> Vectors:
    """Return a symmetric matrix, to which two words of one line at a distance d <= `window` add 1/d."""
    shape = (len(corpus.vocabulary),) * 2
    counts = sparse.csr_array(shape, dtype=np.float64)  # float32 would saturate at 2**24
    with progress.track_step("  counting pairs", sum(corpus.vocabulary.values())) as advance:
        for word_ids, line_ids in corpus.read_blocks():
            block_counts = sparse.csr_array(shape, dtype=np.float64)
            for distance in range(1, window + 1):
                indices = np.flatnonzero(line_ids[:-distance] == line_ids[distance:])
                coordinates = word_ids[indices], word_ids[indices + distance]
                block_counts += sparse.csr_array((np.full(len(indices), 1 / distance), coordinates), shape)
            counts += block_counts
            advance(len(word_ids))
    return (counts + counts.T).astype(np.float32)


def _build_csr_tensor(layout: Vectors, values: torch.Tensor) -> torch.Tensor:
    row_offsets, columns = torch.from_numpy(layout.indptr), torch.from_numpy(layout.indices)
    return torch.sparse_csr_tensor(row_offsets, columns, values, layout.shape, check_invariants=False)


class _CooccurrenceBatch:
    """A subset of the word pairs, as a sparse matrix and as its transpose."""

    def __init__(self, counts: Vectors) -> None:
        values, entry_indices = torch.from_numpy(counts.data), np.arange(counts.nnz, dtype=np.int32)
        self._targets, self._weights = values.log(), (values / _X_MAX).clamp(max=1) ** _ALPHA
        self._layout = sparse.csr_array((entry_indices, counts.indices, counts.indptr), counts.shape)
        self._transpose = self._layout.T.tocsr()

    def compute_gradients(self, words: torch.Tensor, contexts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        targets = _build_csr_tensor(self._layout, self._targets)
        errors = torch.sparse.sampled_addmm(targets, words, contexts.T, beta=-1).values().mul_(self._weights)
        transposed = _build_csr_tensor(self._transpose, errors.index_select(0, torch.from_numpy(self._transpose.data)))
        return _build_csr_tensor(self._layout, errors) @ contexts, transposed @ words


def _partition_cooccurrences(counts: Vectors, rng: np.random.RandomState) -> list[_CooccurrenceBatch]:
    pairs, batch_count = counts.tocoo(), math.ceil(counts.nnz / (_PAIRS_PER_WORD * counts.shape[0]))
    batch_ids = rng.randint(batch_count, size=pairs.nnz, dtype=np.int32)
    partitions = np.split(batch_ids.argsort(kind="stable"), np.bincount(batch_ids).cumsum()[:-1])
    entries = ((pairs.data[indices], (pairs.row[indices], pairs.col[indices])) for indices in partitions)
    return [_CooccurrenceBatch(sparse.csr_array(batch_entries, pairs.shape)) for batch_entries in entries]


def train_vectors(corpus: TokenizedCorpus, config: GloveConfig, epochs: int) -> EmbeddingTable:
    counts, rng, dim = count_cooccurrences(corpus, config.window), np.random.RandomState(config.seed), config.dim
    if not counts.nnz:
        raise InputError("the corpus is too small: no line contains two words of the vocabulary")
    batches = _partition_cooccurrences(counts, rng)
    # Word and context vectors. Two extra columns, a bias and a constant 1, reduce the model to a dot product.
    weights = torch.from_numpy(rng.uniform(-0.5, 0.5, (2, counts.shape[0], dim + 2)).astype(np.float32) / dim)
    weights[0, :, dim], weights[1, :, dim + 1] = 1, 1
    squared_gradient_sums = torch.ones_like(weights)
    with progress.track_step("  training", epochs * len(batches)) as advance, warnings.catch_warnings(action="ignore"):
        for batch_index in np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)]):
            for index, gradient in enumerate(batches[batch_index].compute_gradients(*weights)):
                gradient[:, dim + index] = 0
                scales = squared_gradient_sums[index].addcmul_(gradient, gradient).rsqrt()
                weights[index].addcmul_(gradient, scales, value=-_LEARNING_RATE)
            advance(1)
    return EmbeddingTable(list(corpus.vocabulary), weights[:, :, :dim].sum(dim=0).numpy())
