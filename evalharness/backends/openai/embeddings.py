"""Requests to the embeddings API, within its size limits."""

from itertools import chain

import numpy as np

from evalharness.backends.capabilities import Batches, EmbeddingBatch
from evalharness.backends.openai.endpoint import MIN_TRUNCATABLE_LENGTH, Endpoint, Exchange, RequestTooLargeError
from evalharness.common.arrays import Array, batch_by_size
from evalharness.common.errors import InputError

_MAX_BATCH_SIZE, _MAX_BATCH_TOKENS = 2048, 300_000  # a text's byte count is an upper bound on its token count
_DEFAULT_BATCH_SIZE = 256  # small enough for concurrent requests


def embed_texts(endpoint: Endpoint, texts: list[str], dim: int, batch_size: int | None) -> Batches[EmbeddingBatch]:
    """Return the vectors of `texts` in batches. A blank text, which the API rejects, maps to `dim` zeros."""
    blank_indices = [index for index, text in enumerate(texts) if not text.strip()]
    blank_batch = blank_indices, EmbeddingBatch(np.zeros((len(blank_indices), dim), np.float32))
    text_indices = (index for index, text in enumerate(texts) if text.strip())
    max_count = min(batch_size or _DEFAULT_BATCH_SIZE, _MAX_BATCH_SIZE)
    batches = batch_by_size(
        text_indices, _MAX_BATCH_TOKENS, max_count, lambda index: len(texts[index].encode()), allow_overflow=False
    )
    results = endpoint.run_exchanges(_embed_batch(endpoint, texts, indices) for indices in batches)
    return chain([blank_batch] if blank_indices else [], chain.from_iterable(results))


def _embed_batch(
    endpoint: Endpoint, texts: list[str], indices: list[int]
) -> Exchange[list[tuple[list[int], EmbeddingBatch]]]:
    """Embed the `texts` at `indices`. If the server has lower limits, halve the batch, or truncate a single text."""
    inputs = [texts[index] for index in indices]
    while True:
        try:
            _, vectors = yield from request_vectors(endpoint, inputs)
            is_truncated = [text != texts[index] for text, index in zip(inputs, indices, strict=True)]
            return [(indices, EmbeddingBatch(vectors, is_truncated))]
        except RequestTooLargeError:
            if split_index := len(indices) // 2:
                first_half = yield from _embed_batch(endpoint, texts, indices[:split_index])
                return first_half + (yield from _embed_batch(endpoint, texts, indices[split_index:]))
            if len(inputs[0]) < MIN_TRUNCATABLE_LENGTH:
                raise
            inputs = [inputs[0][: len(inputs[0]) * 9 // 10]]


def request_vectors(endpoint: Endpoint, texts: list[str]) -> Exchange[tuple[str, Array]]:
    """Return the served model's name and the vectors of `texts`."""
    response = yield {"input": texts} | endpoint.settings.model_dump(include={"dimensions"}, exclude_none=True)
    items = endpoint.sort_by_index(response.data, len(texts))
    if (expected_dim := endpoint.settings.dimensions) not in (None, dim := len(items[0].embedding)):
        raise InputError(f"{endpoint.url} ignores 'dimensions': expected {expected_dim}, got {dim}; remove the setting")
    return str(response.model), np.array([item.embedding for item in items], np.float32)
