"""Decodes a batch with a model's own cache, for any architecture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.prefix_cache import PrefixCache
from evalharness.backends.transformers.pruning import Pruning, prune_positions
from evalharness.common.arrays import Array


class StepwiseDecoder:
    """Prefills all prompts to the shortest one's length. A longer prompt's other tokens are forced, one per step.

    No row is padded, so no mask or position ID is needed, which ALiBi and recurrent models would not respect.
    """

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Array],
        prompt_indices: Array,
        prefix_length: int,
        prefix_cache: PrefixCache,
        uses_cache: bool,
        pruning: Pruning,
    ) -> None:
        self._model, self._prefix_cache, self._uses_cache, self._pruning = model, prefix_cache, uses_cache, pruning
        min_length, self.prompt_indices = min(len(prompts[index]) for index in prompt_indices), prompt_indices
        self._prefix = prompts[prompt_indices[0]][:prefix_length]
        self.forced_ids = [prompts[index][min_length:] for index in prompt_indices]
        rows = np.array([prompts[index][prefix_length:min_length] for index in prompt_indices], np.int64)
        self._inputs: dict[str, Any] = {"input_ids": copy_to_device(rows, model.device), "use_cache": uses_cache}

    def prefill_prompts(self) -> Any:
        self._inputs |= self._prefix_cache.expand_prefix(self._prefix, len(self.prompt_indices))
        return self._compute_logits()

    def append_tokens(self, token_ids: Any) -> Any:
        uncached_ids = [] if self._uses_cache else [self._inputs["input_ids"]]
        self._inputs["input_ids"] = torch.cat([*uncached_ids, token_ids[:, None]], dim=1)
        return self._compute_logits()

    def select_rows(self, row_indices: Array) -> None:
        index_tensor = copy_to_device(row_indices, self._model.device)
        self._inputs["input_ids"] = self._inputs["input_ids"][index_tensor]
        if self._uses_cache:
            self._inputs["cache"].reorder_cache(index_tensor)

    def _compute_logits(self) -> Any:
        row_count, width = (input_ids := self._inputs["input_ids"]).shape
        last_indices = np.arange(1, row_count + 1) * width - 1
        with prune_positions(self._model, input_ids, last_indices, self._pruning) as read_logits:
            output = self._model(**self._inputs)
        if self._uses_cache:
            self._inputs["cache"] = output.cache
        return read_logits(output)
