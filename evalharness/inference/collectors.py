"""Collectors validate a back end's outputs, restore the request order, and convert outputs to and from cache rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evalharness.backends.base import Backend, convert_to_vectors
from evalharness.backends.capabilities import AnswerSpan, EmbeddingBatch, Response, TokenVectors
from evalharness.common.arrays import Array, Vectors, is_dense, is_finite
from evalharness.common.errors import InputError

type CacheRows = Iterable[tuple[int, Array, bool]]  # each request's index, float32 row and flag

_MAX_LOG_LIKELIHOOD = 1e-3  # 0, plus rounding error


class Collector(ABC):
    def __init__(self, backend: Backend, model_name: str, requests: Sequence[Any]) -> None:
        self._backend, self._model_name, self._requests = backend, model_name, requests

    @cached_property
    def values(self) -> list[Any]:
        return [None] * len(self._requests)

    @abstractmethod
    def add_batch(self, indices: Array, outputs: Any) -> CacheRows:
        """Validate and store the `outputs` of the requests at `indices`. Return their cache rows, lazily if costly."""

    @abstractmethod
    def add_cached_row(self, index: int, row: Array, flag: bool) -> None:
        """Store the output of the request at `index` from its cached `row` and `flag`."""

    def _is_float16(self) -> bool:
        return self._backend.get_settings().get("dtype") == "float16"

    def _require_finite(self, values: Vectors) -> None:
        if not is_finite(values):
            hint = "; it overflows in float16, so use float32" if self._is_float16() else ""
            raise InputError(f"{self._model_name} returned NaN or infinity{hint}")

    def _require_length(self, outputs: Any, expected_count: int, item_description: str) -> None:
        is_list = hasattr(outputs, "__len__") and not isinstance(outputs, str)
        if (actual_length := len(outputs) if is_list else type(outputs).__name__) != expected_count:
            expected_output = f"a list of {expected_count} {item_description}"
            raise InputError(f"{self._model_name} should return {expected_output}, but returned {actual_length}")


class EmbeddingCollector(Collector):
    """Writes dense batches directly into one array, so that each vector is in memory only once."""

    def __init__(self, backend: Backend, model_name: str, requests: Sequence[str]) -> None:
        super().__init__(backend, model_name, requests)
        self.counts: Counter[str] = Counter()  # keyed by `InferenceStats` field name
        self._vector_format = ""
        self._dense_vectors: Array | None = None
        self._sparse_batches: list[tuple[Array, Vectors]] = []

    def add_batch(self, indices: Array, outputs: Any) -> CacheRows:
        batch = outputs if isinstance(outputs, EmbeddingBatch) else EmbeddingBatch(outputs)
        vectors = convert_to_vectors(batch.vectors, len(indices), self._model_name, copy=batch is not outputs)
        self._require_finite(vectors)
        truncated = batch.truncated if len(batch.truncated) else np.zeros(len(indices), bool)
        self._require_length(truncated, len(indices), "truncation flags")
        self._store_vectors(indices, vectors)
        self.counts["truncated_count"] += int(np.count_nonzero(truncated))
        self.counts.update(word_count=batch.word_count, unknown_word_count=batch.unknown_word_count)
        # A cache row has no word counts, so a cached rerun would report no unknown words.
        return zip(indices, vectors, truncated, strict=True) if is_dense(vectors) and not batch.word_count else ()

    def add_cached_row(self, index: int, row: Array, flag: bool) -> None:
        self._store_vectors(np.array([index]), row[None])
        self.counts["truncated_count"] += flag

    def _store_vectors(self, indices: Array, vectors: Vectors) -> None:
        vector_format = f"{'dense' if is_dense(vectors) else 'sparse'} vectors of size {vectors.shape[1]}"
        self._vector_format = self._vector_format or vector_format
        if vector_format != self._vector_format:
            raise InputError(f"{self._model_name} returned {self._vector_format}, then {vector_format}")
        if not is_dense(vectors):
            self._sparse_batches.append((indices, vectors))
        elif len(indices) == len(self._requests) and (np.diff(indices) > 0).all():  # the only batch, in order
            self._dense_vectors = np.require(vectors, np.float32, ["WRITEABLE", "C_CONTIGUOUS"])
        else:
            if self._dense_vectors is None:
                self._dense_vectors = np.empty((len(self._requests), vectors.shape[1]), np.float32)
            self._dense_vectors[indices] = vectors

    def get_vectors(self) -> Vectors:
        if self._dense_vectors is not None:
            return self._dense_vectors
        from scipy import sparse

        indices, batches = zip(*self._sparse_batches, strict=True)
        return sparse.vstack(batches, format="csr")[np.argsort(np.concatenate(indices))]


class TokenCollector(Collector):
    """A cache row is a table's width, then the table: each token's offsets and vector."""

    def add_batch(self, indices: Array, outputs: Any) -> CacheRows:
        self._require_length(outputs, len(indices), "(vectors, offsets) pairs")
        for index, output in zip(indices.tolist(), outputs, strict=True):
            try:
                vectors, spans, truncated = TokenVectors(*output)
                offsets = np.asarray(spans, np.int64).reshape(-1, 2)
            except (TypeError, ValueError) as error:
                raise InputError(f"{self._model_name} should return (vectors, offsets) per text: {error}") from None
            vectors = convert_to_vectors(vectors, len(offsets), self._model_name, not isinstance(output, TokenVectors))
            self._require_finite(vectors)
            self.values[index] = TokenVectors(vectors, offsets, bool(truncated))
        return (self._serialize_tokens(index) for index in indices if is_dense(self.values[index].vectors))

    def _serialize_tokens(self, index: int) -> tuple[int, Array, bool]:
        vectors, offsets, truncated = self.values[index]
        table = np.column_stack([offsets, vectors])
        return index, np.concatenate([[table.shape[1]], table.ravel()]), truncated

    def add_cached_row(self, index: int, row: Array, flag: bool) -> None:
        table = row[1:].reshape(-1, int(row[0]))
        self.values[index] = TokenVectors(table[:, 2:], table[:, :2].astype(np.int64), flag)


class ResponseCollector(Collector):
    """A cache row is `dropped_shot_count`, `truncated`, the value and any `prefix_indices`. Its flag is `unparsed`.

    The format must stay readable: hosted models' cache rows are reused across releases.
    """

    def add_batch(self, indices: Array, outputs: Any) -> CacheRows:
        self._require_length(outputs, len(indices), "outputs")
        cache_rows = []
        for index, output in zip(indices.tolist(), outputs, strict=True):
            response = output if isinstance(output, Response) else Response(output)
            header = response.dropped_shot_count, response.truncated
            row = np.concatenate([header, self._serialize_value(index, response)], dtype=np.float32)
            self.add_cached_row(index, row, response.unparsed)  # so that computed and cached values round equally
            cache_rows.append((index, row, response.unparsed))
        return cache_rows

    def add_cached_row(self, index: int, row: Array, flag: bool) -> None:
        value, prefix_indices = self._deserialize_value(index, row[2:])
        self.values[index] = Response(value, int(row[0]), bool(row[1]), flag, prefix_indices)

    @abstractmethod
    def _serialize_value(self, index: int, response: Response[Any]) -> Array:
        """Validate `response`, which answers the request at `index`, and return its value as numbers."""

    def _deserialize_value(self, index: int, numbers: Array) -> tuple[Any, list[int] | None]:
        return numbers, None

    def _convert_to_numbers(self, value: Any, expected_count: int, item_description: str) -> Array:
        self._require_length(value, expected_count, item_description)
        return convert_to_vectors(value[None] if hasattr(value, "detach") else [value], 1, self._model_name)[0]


class ScoreCollector(ResponseCollector):
    def _serialize_value(self, index: int, response: Response[Any]) -> Array:
        continuation_count = len(self._requests[index].continuations)
        scores = self._convert_to_numbers(response.value, continuation_count, "scores, one per continuation")
        if not is_finite(scores):  # minus infinity is a probability of zero, unless float16 has overflowed
            self._require_finite(scores if self._is_float16() else scores[~np.isneginf(scores)])
        if scores.max() > _MAX_LOG_LIKELIHOOD:
            raise InputError(
                f"{self._model_name}: score_continuations returned {scores.max():g}, but a log-likelihood is at most "
                "0; return log-probabilities instead of losses, logits or probabilities"
            )
        if response.prefix_indices is None:
            return scores
        return np.append(scores, self._convert_to_numbers(response.prefix_indices, len(scores), "prefix indices"))

    def _deserialize_value(self, index: int, numbers: Array) -> tuple[Array, list[int] | None]:
        continuation_count = len(self._requests[index].continuations)
        return numbers[:continuation_count], numbers[continuation_count:].astype(int).tolist() or None


class TextCollector(ResponseCollector):
    def _serialize_value(self, index: int, response: Response[Any]) -> Array:
        if not isinstance(response.value, str):
            type_name = type(response.value).__name__
            raise InputError(f"{self._model_name} should return a string per prompt, but returned {type_name}")
        return np.fromiter(map(ord, response.value), np.float32)

    def _deserialize_value(self, index: int, numbers: Array) -> tuple[str, None]:
        return "".join(map(chr, numbers.astype(int))), None


class LogitCollector(ResponseCollector):
    def _serialize_value(self, index: int, response: Response[Any]) -> Array:
        head = self._backend.get_head_info()  # type: ignore[attr-defined]
        logit_count = len(head.labels) if head.type == "classification" else 1
        self._require_finite(logits := self._convert_to_numbers(response.value, logit_count, "logits"))
        return logits


class SpanCollector(ResponseCollector):
    def _serialize_value(self, index: int, response: Response[Any]) -> Array:
        self._require_finite(numbers := self._convert_to_numbers(response.value, 3, "numbers (start, end, confidence)"))
        return numbers

    def _deserialize_value(self, index: int, numbers: Array) -> tuple[AnswerSpan, None]:
        return AnswerSpan(int(numbers[0]), int(numbers[1]), float(numbers[2])), None
