"""Shares one prefix among the rows of a batch through a model's own KV cache, for models that cannot be packed."""

import copy
from typing import Any

import numpy as np
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.batching import count_shared_tokens
from evalharness.backends.transformers.layouts import has_parameter
from evalharness.common.arrays import Array


class PrefixCache:
    def __init__(self, model: Any) -> None:
        self._model, self._token_ids = model, np.zeros(0, np.int32)
        self._cache = DynamicCache()  # without a config, the cache does not evict tokens outside a sliding window

    def expand_prefix(self, prefix: Array, row_count: int) -> dict[str, Any]:
        """Return the model's inputs for `row_count` rows that follow `prefix`. The previous prefix is reused."""
        if not len(prefix):
            return {}
        cached_length, self._token_ids = count_shared_tokens([self._token_ids, prefix])[1], prefix
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys[:, :, :cached_length], layer.values[:, :, :cached_length]
        if cached_length < len(prefix):
            input_ids = copy_to_device(prefix[None, cached_length:].astype(np.int64), self._model.device)
            self._model.base_model(input_ids=input_ids, cache=self._cache, use_cache=True)
        cache = copy.copy(self._cache)
        cache.layers = list(map(copy.copy, cache.layers))
        for layer in cache.layers:
            layer.keys, layer.values = (states.expand(row_count, -1, -1, -1) for states in (layer.keys, layer.values))
        return {"cache": cache, "use_cache": True}


def has_only_attention_layers(model: Any) -> bool:
    """Return whether the state of `model` consists of keys and values. A recurrent state cannot be rolled back."""
    layers = DynamicCache(config=model.config).layers if has_parameter(model, "cache") else [None]
    return {type(layer) for layer in layers} <= {DynamicLayer, DynamicSlidingWindowLayer}
