"""Decodes a batch of prompts whose common prefix has one copy of its keys and values."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.attention import AttentionKernel, MaskRule, use_attention_plan
from evalharness.backends.transformers.batching import BatchLimits, count_shared_tokens, sort_by_tokens
from evalharness.backends.transformers.prefix_tree import PrefixTree, select_slots
from evalharness.backends.transformers.pruning import Pruning
from evalharness.common.arrays import Array


def create_packed_decoders(
    model: Any,
    prompts: Sequence[Array],
    batches: Sequence[tuple[int, Array]],
    max_new_tokens: int,
    limits: BatchLimits,
    pruning: Pruning,
) -> Iterator["PackedDecoder"]:
    """Yield a decoder for each (prefix length, prompt indices) of `batches`. They must run in order."""
    if not batches:
        return
    batch_indices = [sort_by_tokens(prompts, indices) for _, indices in batches]
    sequences = [prompts[index] for index in chain.from_iterable(batch_indices)]
    # Each prompt has a last node of its own, and a batch reuses only its common prefix from the previous batch.
    max_shared_lengths = np.array([len(tokens) - 1 for tokens in sequences])
    max_shared_lengths[np.cumsum([0, *map(len, batch_indices[:-1])])] = [length for length, _ in batches]
    tree = PrefixTree(sequences, np.minimum(count_shared_tokens(sequences), max_shared_lengths), limits)
    paths = tree.iterate_paths()
    for (prefix_length, _), indices in zip(batches, batch_indices, strict=True):
        batch_paths = list(islice(paths, len(indices)))
        yield PackedDecoder(model, tree, indices, batch_paths, prefix_length, max_new_tokens, pruning)


class PackedDecoder:
    """After the prefix, a row's tokens are aligned to the right in its buffer, so that each step writes one column."""

    def __init__(
        self,
        model: Any,
        tree: PrefixTree,
        prompt_indices: Array,
        paths: list[Array],
        prefix_length: int,
        max_new_tokens: int,
        pruning: Pruning,
    ) -> None:
        self._model, self._tree, self._pruning, self.prompt_indices = model, tree, pruning, prompt_indices
        self.forced_ids = [np.zeros(0, np.int64)] * len(paths)
        lengths = np.array(list(map(len, paths)))
        self._prefix_nodes, self._width = paths[0][:prefix_length], int(lengths.max()) - prefix_length
        self._capacity = self._width + max_new_tokens - 1
        row_positions = lengths[:, None] - self._width + np.arange(self._capacity)
        is_token = row_positions >= prefix_length
        self._row_nodes = np.full((len(paths), self._width), -1)
        self._row_nodes[is_token[:, : self._width]] = np.concatenate([path[prefix_length:] for path in paths])
        prefix_positions = np.tile(np.arange(prefix_length), (len(paths), 1))
        self._positions = copy_to_device(
            np.hstack([prefix_positions, np.where(is_token, row_positions, -1)]), model.device
        )
        self._prefix_states: list[list[Any]] = []  # each layer's keys and values: (heads, tokens, dim)
        self._row_states: list[list[Any]] = []  # (rows, heads, tokens, dim)

    def prefill_prompts(self) -> Any:
        tree, last_nodes, logits = self._tree, self._row_nodes[:, -1], []
        for end, row_indices in tree.plan_passes(last_nodes[-1] + 1, last_nodes):
            rows, columns = np.nonzero((self._row_nodes >= tree.next_node) & (self._row_nodes < end))
            prefix_nodes = self._prefix_nodes if end > last_nodes[-1] else self._prefix_nodes[:0]  # from the last pass
            index_arrays = rows, columns, tree.find_slots(self._row_nodes[rows, columns]), tree.find_slots(prefix_nodes)
            store_states = partial(
                self._store_states, [copy_to_device(array, self._model.device) for array in index_arrays]
            )
            logits.append(tree.run_pass(self._model, end, last_nodes[row_indices], self._pruning, store_states))
        return torch.cat(logits)

    def _store_states(self, index_tensors: list[Any], layer_index: int, states: Any) -> None:
        rows, columns, slots, prefix_slots = index_tensors
        if layer_index == len(self._row_states):
            shapes = [(len(self._row_nodes), tensor.shape[1], self._capacity, tensor.shape[2]) for tensor in states]
            self._row_states.append(list(map(states[0].new_empty, shapes)))
            for buffer in self._row_states[-1]:  # a masked NaN would still reach the output
                buffer[:, :, : self._width] = 0
        for buffer, tensor in zip(self._row_states[layer_index], states, strict=True):
            buffer[rows.to(buffer.device), :, columns.to(buffer.device)] = select_slots(tensor, slots)
        prefix_states = [select_slots(tensor, prefix_slots).transpose(0, 1).contiguous() for tensor in states]
        self._prefix_states[layer_index : layer_index + 1] = [prefix_states]

    def append_tokens(self, token_ids: Any) -> Any:
        self._width, self._layer_index, self._masks = self._width + 1, 0, dict[MaskRule, Any]()
        self._key_positions = self._positions[:, : len(self._prefix_nodes) + self._width]
        inputs = {"input_ids": token_ids[:, None], "position_ids": self._key_positions[:, -1:]}
        with use_attention_plan(self._model, self):
            return self._model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"])).logits[:, -1]

    def compute_attention(self, kernel: AttentionKernel, query: Any, key: Any, value: Any, rule: MaskRule) -> Any:
        layer_index, self._layer_index = self._layer_index, self._layer_index + 1
        row_keys, row_values = (buffer[:, :, : self._width] for buffer in self._row_states[layer_index])
        row_keys[:, :, -1:], row_values[:, :, -1:] = key, value
        if rule not in self._masks:
            positions = self._key_positions
            self._masks[rule] = rule.build_mask(positions[:, -1:], positions, positions[:, None] >= 0, query.dtype)
        mask, (prefix_keys, prefix_values) = self._masks[rule].to(query.device), self._prefix_states[layer_index]
        if not len(self._prefix_nodes):
            return kernel.compute_output(query, row_keys, row_values, mask)
        # The queries of all rows form one matrix per head, so that the prefix is read once.
        queries = (query * kernel.get_scale(query)).reshape(*key.shape[:2], -1, query.shape[3])
        scores = torch.cat([torch.einsum("rhgd,htd->rhgt", queries, prefix_keys), queries @ row_keys.mT], dim=3)
        weights = (scores.float() + mask).softmax(dim=3).to(query.dtype)
        prefix_weights, row_weights = weights.split([len(self._prefix_nodes), self._width], dim=3)
        output = torch.einsum("rhgt,htd->rhgd", prefix_weights, prefix_values) + row_weights @ row_values
        return output.reshape(len(query), 1, query.shape[1], -1)

    def select_rows(self, row_indices: Array) -> None:
        moved_rows = np.flatnonzero(row_indices != np.arange(len(row_indices)))
        targets, sources = (copy_to_device(rows, self._model.device) for rows in (moved_rows, row_indices[moved_rows]))

        def move_rows(tensor: Any) -> Any:
            return tensor.index_copy_(0, targets.to(tensor.device), select_slots(tensor, sources))[: len(row_indices)]

        self._positions = move_rows(self._positions)
        self._row_states = [list(map(move_rows, states)) for states in self._row_states]
