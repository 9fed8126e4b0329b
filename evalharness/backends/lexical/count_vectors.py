"""Bag of words, n-grams and TF-IDF, and the topic models that are built on them."""

import json
from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from evalharness.backends.base import Backend, RuntimeOptions
from evalharness.backends.capabilities import Batches, EmbeddingBatch, TextRole, TokenVectors
from evalharness.backends.lexical.corpus import Corpus
from evalharness.backends.lexical.term_counts import TermCounts, build_count_matrix
from evalharness.backends.lexical.tokenization import COUNTED_WORD, build_offsets, fold_text, is_counted_word
from evalharness.common import progress
from evalharness.common.arrays import Array, Vectors, batch_by_size, find_distinct, normalize_rows, sort_by_hash
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.errors import InputError, format_error
from evalharness.common.files import require_path, write_atomically
from evalharness.common.schema import Schema
from evalharness.common.size_limits import Dimension, Seed

_BATCH_CHARACTERS = 4_000_000


class CountSettings(Schema):
    weighting: Literal["count", "binary", "tfidf"] = "count"
    ngrams: Annotated[int, Field(ge=1, le=5)] = 1  # the maximum n-gram length, in words
    min_count: PositiveInt = 1  # the minimum document frequency of a term
    max_terms: PositiveInt | None = None
    stop_words: bool = False
    dim: Dimension | None = None  # the number of topics
    topics: Literal["lsa", "plsa", "nmf", "lda"] = "lsa"
    epochs: PositiveInt | None = None
    seed: Seed = 0
    corpus: Path | None = None
    lines: PositiveInt = 1  # the number of corpus lines per text


class CountBackend(Backend):
    """The optional source is a file that `train_model` wrote."""

    settings_type = CountSettings
    settings: CountSettings
    name = "counts and topics"
    uses_role = is_cacheable = False
    description = "Counts of words, or their topics"
    libraries = ("scikit-learn", "gensim", "regex")
    output_suffixes = (".npz",)

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> None:
        self._columns: dict[str, int] = {}
        if source and settings:
            raise InputError(f"{source} is already trained, so it takes no settings; remove {', '.join(settings)}")
        super().__init__(source, settings, runtime)
        if source:
            self.settings = self._load_model(require_path(source))
        self._path = require_path(path).absolute() if (path := source or self.settings.corpus) else None
        self._fitted_counts = TermCounts(self.settings.ngrams)  # shared with the copies that `fit_texts` returns
        self.needs_fit = self._path is None
        self.has_word_similarity = bool(self._path and self.settings.dim)

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return Path(source).suffix.lower() in cls.output_suffixes and Path(source).is_file()

    def get_revision(self) -> str:
        return self._revision

    @cached_property
    def _revision(self) -> str:
        return compute_file_digest(self._path) if self._path else "fitted on each task"

    def prepare(self) -> None:
        if self._path and not self._columns and not any(map(COUNTED_WORD.search, Corpus(self._path))):
            raise InputError(f"{self._path} contains no words")

    def load_weights(self, capability: type) -> None:
        if not self._columns:
            self._fit_corpus()

    def fit_texts(self, texts: list[str]) -> Self:
        training_texts = sort_by_hash(text for text in set(texts) if text.strip())
        if self._fitted_counts.text_rows.keys().isdisjoint(training_texts):
            self._fitted_counts = TermCounts(self.settings.ngrams)  # release the previous task's texts
        self._fitted_counts.add_texts(training_texts)
        backend = copy(self)
        text_count = backend._fit_vocabulary([training_texts])  # one batch, because the texts are tokenized
        backend._fit_topics(training_texts, text_count)
        backend.has_word_similarity, backend._revision = bool(self.settings.dim), compute_digest(texts)
        return backend

    def _fit_corpus(self, summarize_topics: bool = False) -> dict[str, Any]:
        if self._path is None:
            raise InputError(f"{self.name} has no vocabulary yet: call fit(texts), or set corpus=FILE")
        corpus = Corpus(self._path, self.settings.lines)
        text_count = self._fit_vocabulary(batch_by_size(corpus, _BATCH_CHARACTERS))
        topic_summary = self._fit_topics(corpus, text_count, summarize_topics)
        return {"texts": text_count, "vocabulary": len(self._columns)} | topic_summary

    def _fit_vocabulary(self, batches: Iterable[list[str]]) -> int:
        """Select the terms and compute their IDF. Return the number of texts in `batches`."""
        frequencies, text_count, min_count = Counter[str](), 0, self.settings.min_count
        with progress.track_step("  counting words", 0):
            for batch in batches:
                frequencies.update(self._count_terms(batch).count_texts_by_term(batch))
                text_count += len(batch)
        terms = sorted(term for term, frequency in frequencies.items() if frequency >= min_count)
        if self.settings.stop_words:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            terms = [term for term in terms if term not in ENGLISH_STOP_WORDS]
        if self.settings.max_terms:
            terms = sorted(sorted(terms, key=frequencies.__getitem__, reverse=True)[: self.settings.max_terms])
        if not terms:
            reason = f"no word is in {min_count} or more of the {text_count} training text(s)"
            raise InputError(f"{self.name}: {reason} (min_count={min_count})")
        self._columns = {term: column for column, term in enumerate(terms)}
        document_frequencies = np.array([frequencies[term] for term in terms])
        self._idf = (np.log((1 + text_count) / (1 + document_frequencies)) + 1).astype(np.float32)
        return text_count

    def _fit_topics(self, texts: Iterable[str], text_count: int, summarize: bool = False) -> dict[str, Any]:
        """Fit the topics on `texts`, if `dim` is set. With `summarize`, return their coherence and top terms."""
        self._topics: Array = np.zeros(0, np.float32)
        if not (dim := self.settings.dim):
            return {}
        from evalharness.backends.lexical import topic_models

        settings, terms, batches = self.settings, list(self._columns), batch_by_size(texts, _BATCH_CHARACTERS)
        counts = (self._count_terms(batch).get_counts(batch, self._columns)[0] for batch in batches)
        with topic_models.spill_to_disk(map(self._apply_weighting, counts)) as matrix:
            topics = topic_models.fit_topics(settings.topics, matrix, self._idf, dim, settings.epochs, settings.seed)
            self._topics = topics
            if len(topics) < dim and self._path:
                corpus_size = f"{text_count:,} texts and {len(terms):,} terms"
                progress.log_message(f"dim={dim}, but {corpus_size} yield only {len(topics)} topics")
            return topic_models.summarize_topics(topics, matrix, terms) if summarize else {}

    def train_model(self, path: Path) -> dict[str, Any]:
        """Fit on the corpus, and save to `path` only arrays and JSON, so that loading runs no code."""
        summary = self._fit_corpus(summarize_topics=True)
        index = json.dumps({"settings": self.get_settings() | {"corpus": None}, "terms": list(self._columns)})
        with write_atomically(path) as file:
            np.savez(file, index=np.frombuffer(index.encode(), np.uint8), idf=self._idf, topics=self._topics)
        return summary

    def _load_model(self, path: Path) -> CountSettings:
        try:
            with np.load(path) as archive:
                index = json.loads(archive["index"].tobytes())
                self._idf, self._topics = archive["idf"], archive["topics"]
            self._columns = {term: column for column, term in enumerate(index["terms"])}
            return CountSettings.model_validate(index["settings"])
        except Exception as error:  # zipfile and NumPy raise many exception types for a corrupt file
            raise InputError(f"{path} is not a model from 'evalharness train': {format_error(error)}") from None

    def _count_terms(self, texts: list[str]) -> TermCounts:
        is_counted = all(map(self._fitted_counts.text_rows.__contains__, texts))
        return self._fitted_counts if is_counted else TermCounts(self.settings.ngrams, texts)

    def _apply_weighting(self, counts: Vectors) -> Vectors:
        if self.settings.weighting == "tfidf":
            counts.data *= self._idf[counts.indices]
            return normalize_rows(counts)
        return counts.sign() if self.settings.weighting == "binary" else counts

    def _compute_vectors(self, counts: Vectors) -> Vectors:
        from evalharness.backends.lexical.topic_models import infer_topics

        matrix = self._apply_weighting(counts)
        return infer_topics(self.settings.topics, self._topics, matrix) if self.settings.dim else matrix

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        start, terms = 0, list(self._columns)
        for batch in batch_by_size(texts, _BATCH_CHARACTERS):
            counts, word_count = self._count_terms(batch).get_counts(batch, self._columns)
            term_totals = np.bincount(counts.indices, counts.data)
            word_columns = [column for column in np.flatnonzero(term_totals).tolist() if is_counted_word(terms[column])]
            unknown_count = word_count - int(term_totals[word_columns].sum())
            indices = range(start, start := start + len(batch))
            yield indices, EmbeddingBatch(self._compute_vectors(counts), (), word_count, unknown_count)

    def encode_tokens(self, texts: list[str]) -> Batches[list[TokenVectors]]:
        matches = [list(COUNTED_WORD.finditer(text)) for text in texts]
        words, word_ids = find_distinct([fold_text(match[0]) for text_matches in matches for match in text_matches])
        columns = np.fromiter(map(self._columns.get, words, repeat(-1)), np.int32)
        shape = len(words), len(self._columns)
        vectors = self._compute_vectors(build_count_matrix(np.arange(len(words)), columns, np.ones(len(words)), shape))
        offsets = [build_offsets(match.span() for match in text_matches) for text_matches in matches]
        ids_by_text = np.split(word_ids, np.cumsum(list(map(len, matches))))
        yield range(len(texts)), list(map(TokenVectors, (vectors[ids] for ids in ids_by_text), offsets))
