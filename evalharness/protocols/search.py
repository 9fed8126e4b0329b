"""Exact top-k search over a stream of document vectors. Among equal scores, the greater index ranks first."""

import numpy as np

from evalharness.backends.base import Backend
from evalharness.common.arrays import Array, Vectors, compute_squared_norms, is_dense, normalize_rows
from evalharness.protocols.array_device import CPU, ArrayDevice, DeviceArray, run_on_device, select_device
from evalharness.protocols.embeddings import IndexedEmbeddings

_TOP_K = 100
_QUERY_BATCH_SIZE = 256
# A sort key has a quantized score in its high bits and a document index in its low bits, which breaks ties.
_COSINE_SCALE, _INDEX_BITS, _EMPTY_KEY = 10**7, 32, np.iinfo(np.int64).min


class TopDocuments:
    """The running top-k documents for each of `queries`, except the document at its entry of `excluded_indices`."""

    def __init__(self, backend: Backend, queries: IndexedEmbeddings, excluded_indices: Array) -> None:
        self._backend, self._similarity = backend, backend.get_similarity(for_retrieval=True)
        self._queries = self._prepare_vectors(queries.vectors)[queries.indices[0]]
        self._excluded_indices = excluded_indices
        self._top_keys = np.full((len(excluded_indices), _TOP_K), _EMPTY_KEY)
        self._device: ArrayDevice | None = None

    def add_batch(self, documents: IndexedEmbeddings, start_index: int) -> None:
        """Rank `documents`, whose indices in the corpus start at `start_index`. The host waits for a GPU once."""

        def merge_keys(device: ArrayDevice) -> Array:
            self._device = device  # after an out-of-memory error, later batches also use the CPU
            arrays = self._queries, vectors, documents.indices[0], indices, self._excluded_indices, self._top_keys
            return device.download_array(self._merge_keys(device, *map(device.upload_array, arrays)))

        vectors = self._prepare_vectors(documents.vectors)
        indices = start_index + np.arange(documents.indices.shape[1])
        device = self._device or (select_device(self._backend, vectors.size) if is_dense(vectors) else CPU)
        self._top_keys = run_on_device(device, merge_keys)

    def get_rankings(self) -> list[tuple[Array, Array]]:
        """Return each query's document indices and scores, in descending order of score."""
        sorted_keys = np.sort(self._top_keys, axis=1)[:, ::-1]
        sorted_keys[compute_squared_norms(self._queries) == 0] = _EMPTY_KEY  # a zero vector ties with every document
        hits = (np.divmod(keys[keys > _EMPTY_KEY], 1 << _INDEX_BITS) for keys in sorted_keys)
        return [(indices, self._restore_scores(quantized_scores)) for quantized_scores, indices in hits]

    def _prepare_vectors(self, vectors: Vectors) -> Vectors:
        return normalize_rows(vectors) if self._similarity == "cosine" else vectors.astype(np.float64)

    def _merge_keys(self, device: ArrayDevice, *arrays: DeviceArray) -> DeviceArray:
        xp, merged_keys = device.xp, []
        queries, vectors, vector_indices, indices, excluded_indices, top_keys = arrays
        for start in range(0, len(top_keys), _QUERY_BATCH_SIZE):
            batch = slice(start, start + _QUERY_BATCH_SIZE)
            scores = self._compute_scores(device, queries[batch], vectors)[:, vector_indices]
            keys = self._quantize_scores(device, scores) * (1 << _INDEX_BITS) + indices
            keys = xp.where(excluded_indices[batch, None] == indices, _EMPTY_KEY, keys)
            merged_keys.append(device.select_largest(xp.concatenate([top_keys[batch], keys], axis=1), _TOP_K))
        return xp.concatenate(merged_keys)

    def _compute_scores(self, device: ArrayDevice, queries: DeviceArray, documents: DeviceArray) -> DeviceArray:
        """Return a dense (queries, documents) matrix of dot products or negated distances."""
        if self._similarity not in ("cosine", "dot"):
            return -device.compute_distances(queries, documents, self._similarity)
        scores = queries @ documents.T
        return scores.toarray() if hasattr(scores, "toarray") else scores

    def _quantize_scores(self, device: ArrayDevice, scores: DeviceArray) -> DeviceArray:
        """Map `scores` to integers of at most 32 bits that have the same order."""
        xp = device.xp
        if self._similarity == "cosine":
            return xp.asarray(xp.round(scores * _COSINE_SCALE), dtype=xp.int64)
        # Dot products and distances are unbounded. The bits of non-negative floats have the same order as the floats.
        return xp.asarray(xp.sign(scores), dtype=xp.int64) * xp.asarray(abs(scores), dtype=xp.float32).view(xp.int32)

    def _restore_scores(self, quantized_scores: Array) -> Array:
        if self._similarity == "cosine":
            return quantized_scores / _COSINE_SCALE
        return np.sign(quantized_scores) * np.abs(quantized_scores).astype(np.int32).view(np.float32)
