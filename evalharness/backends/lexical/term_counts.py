"""Tokenized texts as a sparse matrix, so that cross-validation folds share one tokenization."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count, repeat

import numpy as np

from evalharness.backends.lexical.tokenization import extract_counted_words, extract_unspaced_pairs
from evalharness.common.arrays import Array, Vectors, batch_by_size

_BATCH_CHARACTERS = 1_000_000  # bounds the memory of the token lists


def build_count_matrix(row_ids: Array, column_ids: Array, counts: Array, shape: tuple[int, int]) -> Vectors:
    """Return a CSR array that sums `counts` by coordinate, excluding entries whose `column_ids` value is -1."""
    from scipy import sparse

    is_known = column_ids >= 0
    coordinates = row_ids[is_known].astype(np.int32), column_ids[is_known]
    return sparse.csr_array((counts[is_known], coordinates), shape, np.float32)


class TermCounts:
    """The count of each term in each text. A term is 1 to `ngrams` words, or a pair of unspaced characters."""

    def __init__(self, ngrams: int, texts: Sequence[str] = ()) -> None:
        from scipy import sparse

        self._ngram_sizes = range(2, ngrams + 1)
        self._term_ids: dict[str, int] = defaultdict(count().__next__)
        self.text_rows: dict[str, int] = {}
        self._matrix, self._word_counts = sparse.csr_array((0, 0), dtype=np.float32), np.zeros(0, np.int64)
        self.add_texts(texts)

    def add_texts(self, texts: Sequence[str]) -> None:
        from scipy import sparse

        matrices, word_counts = [self._matrix], [self._word_counts]
        new_texts = [text for text in dict.fromkeys(texts) if text not in self.text_rows]
        for batch in batch_by_size(new_texts, _BATCH_CHARACTERS):
            words = list(map(extract_counted_words, batch))
            terms = list(map(self._list_terms, batch, words))
            column_ids = np.fromiter(map(self._term_ids.__getitem__, chain.from_iterable(terms)), np.int32)
            row_ids, shape = np.arange(len(batch)).repeat(list(map(len, terms))), (len(batch), len(self._term_ids))
            matrices.append(build_count_matrix(row_ids, column_ids, np.ones(len(column_ids), np.float32), shape))
            word_counts.append(np.fromiter(map(len, words), np.int64))
        for matrix in matrices:
            matrix.resize(matrix.shape[0], len(self._term_ids))
        self._matrix, self._word_counts = sparse.vstack(matrices, format="csr"), np.concatenate(word_counts)
        self.text_rows.update(zip(new_texts, count(len(self.text_rows))))

    def count_texts_by_term(self, texts: Sequence[str]) -> dict[str, int]:
        """Return the document frequency of each term that occurs in `texts`."""
        counts = np.bincount(self._matrix[self._get_row_indices(texts)].indices, minlength=len(self._term_ids))
        return {term: frequency for term, frequency in zip(self._term_ids, counts.tolist(), strict=True) if frequency}

    def get_counts(self, texts: Sequence[str], vocabulary: Mapping[str, int]) -> tuple[Vectors, int]:
        """Return the counts of `texts` in the columns of `vocabulary`, and their total number of words."""
        counts = self._matrix[row_indices := self._get_row_indices(texts)].tocoo()
        column_ids = np.fromiter(map(vocabulary.get, self._term_ids, repeat(-1)), np.int32, len(self._term_ids))
        matrix = build_count_matrix(counts.row, column_ids[counts.col], counts.data, (len(texts), len(vocabulary)))
        return matrix, int(self._word_counts[row_indices].sum())

    def _get_row_indices(self, texts: Sequence[str]) -> Array:
        return np.fromiter(map(self.text_rows.__getitem__, texts), np.int64, len(texts))

    def _list_terms(self, text: str, words: list[str]) -> list[str]:
        ngrams = (words[start : start + size] for size in self._ngram_sizes for start in range(len(words) - size + 1))
        return [*words, *map(" ".join, ngrams), *extract_unspaced_pairs(text)]
