"""Executes one back-end method on distinct requests: caches, shards, retries and validates its outputs."""

import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from evalharness.backends.base import Backend, is_out_of_memory
from evalharness.common import progress
from evalharness.common.errors import InputError, NotApplicable, format_error
from evalharness.inference import distributed
from evalharness.inference.cache import VectorCache
from evalharness.inference.operations import OPERATIONS, unpack_batch
from evalharness.inference.stats import InferenceStats


class OutOfMemoryError(RuntimeError):
    """A process ran out of memory. `is_out_of_memory` recognises it by name."""


class RequestExecutor:
    def __init__(self, backend: Backend) -> None:
        self.backend: Any = backend
        self.name = backend.name or type(backend).__name__

    def _run_requests(
        self, method_name: str, requests: list[Any], keys: list[str], cache_key: str | None, *arguments: Any
    ) -> tuple[Any, InferenceStats]:
        """Collect the outputs of `requests`. Cache misses for `keys` are computed and stored."""
        operation, method_label = OPERATIONS[method_name], f"{self.name}: {method_name}"
        if operation.capability not in self.backend.get_capabilities() or not hasattr(self.backend, method_name):
            reason = self.backend.unsupported_reasons.get(operation.capability)
            raise NotApplicable(reason or f"{self.name} has no {operation.description}")
        collector, is_done = operation.collector_type(self.backend, self.name, requests), np.zeros(len(requests), bool)
        compute_batches = self._call_backend if distributed.get_engine_id(self) is None else self._compute_sharded
        with ExitStack() as stack:
            cache = stack.enter_context(closing(VectorCache(cache_key))) if cache_key else None
            for index, row, flag in cache.find_rows(keys) if cache else ():
                collector.add_cached_row(index, row, flag)
                is_done[index] = True
            if (cached_count := int(is_done.sum())) == len(requests):
                return collector, InferenceStats(cached_count=cached_count)
            self.backend.load_weights(operation.capability)
            key_lengths, start_time = np.fromiter(map(len, keys), np.int64, len(keys)) + 1, time.perf_counter()
            advance = stack.enter_context(progress.track_step(f"  {operation.label}", int(key_lengths[~is_done].sum())))
            while (pending_indices := np.flatnonzero(~is_done)).size:
                pending_requests = [requests[index] for index in pending_indices] if is_done.any() else list(requests)
                try:
                    for batch in compute_batches(method_name, pending_requests, arguments):
                        indices, outputs = unpack_batch(batch, pending_indices, method_label)
                        if is_done[indices].any() or not np.diff(np.sort(indices)).all():
                            raise InputError(f"{method_label} yielded two outputs for one request")
                        cache_rows = collector.add_batch(indices, outputs) if indices.size else ()
                        if cache and not self.backend.is_unstable:
                            cache.add_rows((keys[index], row, flag) for index, row, flag in cache_rows)
                        is_done[indices] = True
                        advance(int(key_lengths[indices].sum()))
                except Exception as error:
                    if not (is_out_of_memory(error) and any(distributed.call_replicas(self, "_reduce_batch_size"))):
                        raise
                    progress.log_message("Out of memory; retrying with smaller batches")
                    continue
                if missing_count := int((~is_done).sum()):
                    raise InputError(
                        f"{method_label} yielded no output for {missing_count} of {len(pending_requests)} requests"
                    )
        return collector, InferenceStats(len(requests) - cached_count, cached_count, time.perf_counter() - start_time)

    def _call_backend(self, method_name: str, requests: list[Any], arguments: tuple[Any, ...]) -> Iterable[Any]:
        batches = getattr(self.backend, method_name)(requests, *arguments)
        return batches if isinstance(batches, Iterable) else [batches]  # `unpack_batch` rejects a non-iterable

    def _compute_sharded(self, method_name: str, requests: list[Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
        for pairs in distributed.split_into_rounds(requests):
            shards = distributed.call_replicas(self, "_compute_shard", method_name, pairs, arguments)
            yield from (pickle.loads(batch) for batches, _ in shards for batch in batches)
            for _, error in shards:
                if error:
                    raise error

    def _compute_shard(
        self, method_name: str, pairs: list[tuple[int, Any]], arguments: tuple[Any, ...]
    ) -> tuple[list[bytes], Exception | None]:
        """Return this process's batches, and any error: raising it here would end the run instead of one task."""
        (indices, requests), batches = distributed.select_shard(pairs), []
        try:
            if requests:
                self.backend.load_weights(OPERATIONS[method_name].capability)
                for batch in self._call_backend(method_name, requests, arguments):
                    # Serialized immediately, because the back end may reuse its buffer for the next batch.
                    batches.append(pickle.dumps(unpack_batch(batch, indices, f"{self.name}: {method_name}")))
        except (InputError, NotApplicable) as error:
            return batches, error
        except (Exception, SystemExit) as error:
            error_type = OutOfMemoryError if is_out_of_memory(error) else RuntimeError
            return batches, error_type(f"in rank {distributed.get_rank()}: {format_error(error)}")
        return batches, None

    def _reduce_batch_size(self) -> bool:
        return self.backend.reduce_batch_size()
