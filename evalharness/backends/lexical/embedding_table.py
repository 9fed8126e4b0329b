"""Converts a vector file to a memory-mapped table in the cache, and looks up words in it."""

import glob
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from evalharness.backends.lexical.subwords import sum_subword_vectors
from evalharness.backends.lexical.tokenization import fold_text
from evalharness.common.arrays import Array, is_finite
from evalharness.common.code_digest import compute_code_digest
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.errors import InputError
from evalharness.common.files import get_cache_directory
from evalharness.common.gensim_process.environment import require_gensim_import
from evalharness.common.integrity import is_intact, read_cached_json, write_cached_json, write_with_checksum


def compute_content_digest(path: Path) -> str:
    """Hash `path`, and the array files that gensim saves next to a large model."""
    array_paths = sorted(path.parent.glob(f"{glob.escape(path.name)}.*.np[yz]"))
    return compute_digest([compute_file_digest(file) for file in [path, *array_paths]])


class EmbeddingTable:
    def __init__(
        self, words: list[str], vectors: Array, subwords: dict[str, int] | None = None, ngrams: Array | None = None
    ) -> None:
        self.words, self.vectors, self._subwords, self._ngrams = words, vectors, subwords, ngrams
        self._row_indices = dict(zip(words, range(len(words)), strict=True))

    @classmethod
    def load_file(cls, path: Path, revision: str, member: str | None = None, encoding: str | None = None) -> Self:
        """Memory-map the cached table of `path`. Convert `path` first if the cache entry is missing or corrupt."""
        code_digest = compute_code_digest("evalharness.backends.lexical", "evalharness.common.gensim_process")
        directory = get_cache_directory() / "words" / compute_digest(revision, member, encoding, code_digest)
        index = read_cached_json(directory / "index.json")
        if index is None or not is_intact(directory / "vectors.f32"):
            index = _convert_file(path, member, encoding, directory)
        word_count, subwords = len(index["words"]), index["subwords"]
        shape = word_count + (subwords["bucket"] if subwords else 0), index["dim"]
        matrix = np.memmap(directory / "vectors.f32", np.float32, "r", shape=shape)
        return cls(index["words"], matrix[:word_count], subwords, matrix[word_count:])

    @cached_property
    def _folded_row_indices(self) -> dict[str, int]:
        unfolded_words = [word for word in self.words if not (word.isascii() and word.islower())]
        return {fold_text(word): self._row_indices[word] for word in reversed(unfolded_words)}

    def _find_row_index(self, word: str) -> int:
        """Return the row index of `word`, its folded form or its most frequent case variant, in that order, or -1."""
        row_index = self._row_indices.get(word)
        if row_index is None:
            folded_word = fold_text(word)
            row_index = self._row_indices.get(folded_word)
        return self._folded_row_indices.get(folded_word, -1) if row_index is None else row_index

    def has_word(self, word: str) -> bool:
        return self._find_row_index(word) >= 0

    def get_vectors(self, words: list[str]) -> tuple[Array, Array]:
        """Return the vectors of `words`, with zero vectors for unknown words, and a mask of the known words."""
        row_indices = np.fromiter(map(self._find_row_index, words), np.int64, len(words))
        is_known = row_indices >= 0
        vectors = np.zeros((len(words), self.vectors.shape[1]), np.float32)
        vectors[is_known] = self.vectors[row_indices[is_known]]
        if self._subwords and self._ngrams is not None and (indices := np.flatnonzero(~is_known)).size:
            sums, counts = sum_subword_vectors([words[index] for index in indices], self._subwords, self._ngrams)
            vectors[indices], is_known[indices] = sums / counts.clip(min=1)[:, None], counts > 0
        return vectors, is_known

    @cached_property
    def keyed_vectors(self) -> Any:
        require_gensim_import("keyed_vectors")
        from evalharness.common.gensim_process.worker import build_keyed_vectors

        return build_keyed_vectors(self.words, self.vectors, self._subwords, self._ngrams)


def _convert_file(path: Path, member: str | None, encoding: str | None, directory: Path) -> dict[str, Any]:
    """Write the words' vectors, then any subwords' vectors, block by block. Write and return the index last."""
    from evalharness.backends.lexical.vector_formats import read_vectors

    first_indices: dict[str, int] = {}  # only the first occurrence of a repeated word is kept
    row_count = 0
    with read_vectors(path, member, encoding) as source, write_with_checksum(directory / "vectors.f32") as file:

        def write_vectors(vectors: Array) -> None:
            if not is_finite(vectors):
                raise InputError(f"{path} contains NaN or infinite vector components")
            file.write(np.ascontiguousarray(vectors, np.float32).data)

        for words, vectors in source.blocks:
            is_first = [first_indices.setdefault(word, index) == index for index, word in enumerate(words, row_count)]
            write_vectors(vectors if all(is_first) else vectors[is_first])
            row_count += len(words)
        if not row_count:
            raise InputError(f"{path} contains no vectors")
        if source.ngrams is not None:
            write_vectors(source.ngrams)
    index = {"dim": vectors.shape[1], "subwords": source.subwords, "words": list(first_indices)}
    write_cached_json(directory / "index.json", index)
    return index
