"""State that one model's tasks share during a run."""

from collections.abc import Callable
from typing import Any

from evalharness.inference.operations import EmbeddingResult


class ModelSession:
    def __init__(self, layer_index: int = -1) -> None:
        self.layer_index = layer_index  # index into the layers that a back end concatenates
        self.layer_embeddings: dict[str, EmbeddingResult] = {}  # by text digest, until the last layer is scored
        self.cleanup_callbacks: list[Callable[[], None]] = []
        self._variants: dict[str, ModelSession] = {}
        self._cache_key = ""
        self._heads_by_seed: dict[int, Any] = {}

    def get_variant(self, variant_name: str, layer_index: int = -1) -> "ModelSession":
        """Return the session for another layer or input of the same tasks, which trains separate heads."""
        variant = self._variants.setdefault(variant_name, ModelSession(layer_index))
        variant.layer_embeddings = self.layer_embeddings
        return variant

    def get_or_train_head[T](self, cache_key: str, seed: int, train: Callable[[], T]) -> T:
        """Return the head cached for `cache_key` and `seed`, calling `train` on a miss. A new key evicts all heads."""
        if cache_key != self._cache_key:
            self.close()
            self._cache_key = cache_key
        if seed not in self._heads_by_seed:
            self._heads_by_seed[seed] = train()
        return self._heads_by_seed[seed]

    def close(self) -> None:
        self._heads_by_seed.clear()
        while self.cleanup_callbacks:
            self.cleanup_callbacks.pop()()
