"""The embeddings that one evaluation reads, and their statistics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from evalharness.backends.capabilities import TextRole, TokenVectors
from evalharness.common.arrays import Array, Vectors, compute_squared_norms, find_distinct, stack_rows
from evalharness.common.digests import compute_digest
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.operations import EmbeddingResult
from evalharness.inference.stats import InferenceStats
from evalharness.protocols.session import ModelSession

_MAX_LAYER_VECTORS = 32_768  # per request for documents, summed over the layers


class IndexedEmbeddings(NamedTuple):
    vectors: Vectors  # one per distinct text
    indices: Array  # (text columns, examples): each text's row in `vectors`


class EmbeddingProvider:
    """Reads the session's layer from `engine`, and sums the statistics in `stats`."""

    def __init__(self, engine: InferenceEngine, session: ModelSession, corpus: list[str] | None = None) -> None:
        self.engine = engine.fit_texts(corpus) if corpus is not None and engine.backend.needs_fit else engine
        self.stats, self._session = InferenceStats(), session
        self._precomputed: tuple[dict[str, int], Vectors] | None = None

    def precompute_embeddings(self, scored_texts: list[str], training_texts: Iterable[str]) -> None:
        """Embed all texts once, and serve every later `embed_texts` call from memory."""
        scored_set = dict.fromkeys(scored_texts)
        groups = scored_set, [text for text in dict.fromkeys(training_texts) if text not in scored_set]
        matrices = [self.embed_texts([list(texts)], texts is scored_set).vectors for texts in groups if texts]
        self._precomputed = {text: index for index, text in enumerate(chain(*groups))}, stack_rows(matrices)

    def embed_texts(self, columns: Sequence[list[str]], is_scored: bool, role: TextRole = None) -> IndexedEmbeddings:
        if self._precomputed:
            indices, vectors = self._precomputed
            return IndexedEmbeddings(vectors, np.array([[indices[text] for text in column] for column in columns]))
        texts = [text for column in columns for text in column]
        if self.engine.layer_count == 1:
            result = self.engine.embed_texts(texts, role)
        elif role == "document":
            result = self._embed_documents(texts)
        else:
            results, key = self._session.layer_embeddings, compute_digest(texts, role)
            result = results[key] = results.get(key) or self.engine.embed_texts(texts, role)
            result = result._replace(vectors=self._select_layer(result.vectors))
        vectors = result.vectors
        zero_count = int((compute_squared_norms(vectors) == 0).sum()) if is_scored else 0
        self.stats += replace(result.stats, zero_vector_count=zero_count) if is_scored else result.stats.as_training()
        return IndexedEmbeddings(vectors, result.row_indices.reshape(len(columns), -1))

    def embed_tokens(self, texts: list[str], is_scored: bool) -> list[TokenVectors]:
        unique_texts = list(dict.fromkeys(texts))
        result = self.engine.embed_tokens(unique_texts)
        values = [tokens._replace(vectors=self._select_layer(tokens.vectors)) for tokens in result.values]
        self.stats += result.stats if is_scored else result.stats.as_training()
        if is_scored:
            zero_masks = [compute_squared_norms(tokens.vectors) == 0 for tokens in values]
            self.stats += InferenceStats(
                zero_vector_count=sum(bool(is_zero.all()) for is_zero in zero_masks),
                word_count=sum(map(len, zero_masks)),
                unknown_word_count=sum(int(is_zero.sum()) for is_zero in zero_masks),
            )
        return list(map(dict(zip(unique_texts, values, strict=True)).__getitem__, texts))

    def _embed_documents(self, texts: list[str]) -> EmbeddingResult:
        """Embed `texts` in batches, and keep only the session's layer: a corpus is too large to keep the others."""
        (distinct_texts, row_indices), matrices, stats = find_distinct(texts), [], InferenceStats()
        for batch in batched(distinct_texts, max(_MAX_LAYER_VECTORS // self.engine.layer_count, 1)):
            result = self.engine.embed_texts(batch, "document")
            matrices.append(self._select_layer(result.vectors))
            stats += result.stats
        return EmbeddingResult(stack_rows(matrices), row_indices, stats)

    def _select_layer(self, vectors: Vectors) -> Vectors:
        layer_count = self.engine.layer_count
        return vectors if layer_count == 1 else np.hsplit(vectors, layer_count)[self._session.layer_index].copy()
