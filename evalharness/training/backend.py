"""The back end that trains word vectors: word2vec, fastText, GloVe and Bengio's feed-forward language model."""

import tempfile
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from evalharness.backends.base import Backend, RuntimeOptions
from evalharness.backends.lexical.corpus import Corpus
from evalharness.backends.lexical.embedding_table import EmbeddingTable
from evalharness.backends.lexical.word2vec_format import write_word2vec_format
from evalharness.backends.lexical.word_vectors import WordVectorBackend
from evalharness.common.arrays import sort_by_hash
from evalharness.common.code_digest import compute_code_digest
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.files import get_cache_directory, require_path, write_atomically
from evalharness.common.integrity import is_intact, record_checksum
from evalharness.training.config import METHODS, FastTextConfig
from evalharness.training.tokenized_corpus import TokenizedCorpus


class TrainedVectorBackend(WordVectorBackend):
    """The source is the method's name."""

    libraries = ("gensim", "torch", "regex")
    output_suffixes = (".bin", ".vec", ".txt")

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> None:
        if source not in METHODS:
            raise build_unknown_name_error("method", source, METHODS)
        self.settings_type = METHODS[source]
        Backend.__init__(self, source, settings, runtime)
        self._corpus_path = require_path(self.settings.corpus).absolute() if self.settings.corpus else None
        self.needs_fit, self.has_word_similarity = self._corpus_path is None, self._corpus_path is not None

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return False

    @cached_property
    def _revision(self) -> str:
        if self._corpus_path is None:
            return f"{self.source}, fitted on each task"
        return compute_digest(self.source, compute_file_digest(self._corpus_path))

    def get_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    def prepare(self) -> None:
        """Defer training to `load_weights`."""

    def load_weights(self, capability: type) -> None:
        _ = self._table

    @cached_property
    def _table(self) -> EmbeddingTable:
        if self._corpus_path is None:
            raise InputError(f"{self.name} has no vocabulary yet: call fit(texts), or set corpus=FILE")
        code_digest = compute_code_digest("evalharness.training", "evalharness.backends.lexical", "evalharness.common")
        cache_key = compute_digest(self._revision, self.get_settings(), code_digest)
        path = get_cache_directory() / "trained" / f"{cache_key}.bin"
        if not is_intact(path):
            self.train_model(path)
            record_checksum(path)
        return EmbeddingTable.load_file(path, compute_file_digest(path))

    def fit_texts(self, texts: list[str]) -> Self:
        backend = copy(self)
        backend._table, _ = self._run_trainer(sort_by_hash(set(texts)), min_count=2)
        backend.has_word_similarity, backend._revision = True, compute_digest(self.source, texts)
        return backend

    def train_model(self, path: Path) -> dict[str, Any]:
        """Train on the corpus, and save to `path`: as text, or for `.bin` in word2vec's or fastText's binary format."""
        assert self._corpus_path
        corpus, is_binary = Corpus(self._corpus_path), path.suffix.lower() == ".bin"
        with write_atomically(path) as file:
            if is_binary and isinstance(self.settings, FastTextConfig):
                return self._run_trainer(corpus, min_count=5, model_path=Path(file.name).absolute())[1]
            table, summary = self._run_trainer(corpus, min_count=5)
            write_word2vec_format(file, table.words, table.vectors, is_binary)
        return summary

    def _run_trainer(self, texts: Iterable[str], min_count: int, **options: Any) -> tuple[Any, dict[str, Any]]:
        with tempfile.TemporaryDirectory() as directory:
            corpus = TokenizedCorpus(texts, Path(directory, "words.txt"), self.settings.min_count or min_count)
            epochs = self.settings.get_epochs(corpus.word_count)
            table = resolve_name(f"{__package__}.{self.settings.trainer}")(corpus, self.settings, epochs, **options)
        summary = {"words": corpus.word_count, "vocabulary": len(corpus.vocabulary), "min_count": corpus.min_count}
        return table, summary | {"epochs": epochs}
