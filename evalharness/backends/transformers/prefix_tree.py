"""Runs sequences through a causal model as a prefix tree, so that each shared token is computed once.

The tree's nodes are numbered depth first, and each forward pass takes the next range of nodes as one packed row. In
that order, a node's ancestors are in its own tile of consecutive nodes, or are ancestors of the tile's first node. A
tile therefore attends to one short list of keys, and a pass keeps only the keys of its last node's path for the next.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from evalharness.backends import devices
from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.attention import AttentionKernel, MaskRule, use_attention_plan
from evalharness.backends.transformers.batching import BatchLimits, pad_rows
from evalharness.backends.transformers.pruning import Pruning, prune_positions
from evalharness.common.arrays import Array

type LayerCallback = Callable[[int, Any], None]  # a layer's index, and its keys and values by slot

_TILE_SIZE = 128


class _TileGroup(NamedTuple):
    """Tiles that share an attention call. Each tensor has one row per tile."""

    query_slots: Any
    key_slots: Any
    is_ancestor: Any


class PrefixTree:
    """The tree of `sequences`, each of which shares `shared_lengths` tokens with its predecessor."""

    def __init__(self, sequences: Sequence[Array], shared_lengths: Array, limits: BatchLimits) -> None:
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        new_counts = lengths - shared_lengths
        self._sequence_starts, self._shared_lengths = np.append(0, new_counts.cumsum()), shared_lengths
        self._token_ids = np.concatenate(
            [tokens[start:] for tokens, start in zip(sequences, shared_lengths, strict=True)], dtype=np.int64
        )
        self.node_count, self._limits = len(self._token_ids), limits
        self._depths = np.arange(self.node_count) + (shared_lengths - self._sequence_starts[:-1]).repeat(new_counts)
        self._subtree_ends, path = np.full(self.node_count, self.node_count), np.zeros(0, np.int64)
        for index, next_path in enumerate(self.iterate_paths()):
            self._subtree_ends[path[shared_lengths[index] :]], path = self._sequence_starts[index], next_path
        self._path_nodes, self.next_node = np.zeros(0, np.int64), 0
        self._path_states: list[tuple[Any, Any]] = []  # each layer's keys and values for `_path_nodes`

    def iterate_paths(self) -> Iterator[Array]:
        """Yield the nodes of each sequence."""
        path = np.zeros(0, np.int64)
        for index, shared_length in enumerate(self._shared_lengths.tolist()):
            yield (path := np.append(path[:shared_length], np.arange(*self._sequence_starts[index : index + 2])))

    def plan_passes(self, end: int, read_nodes: Array) -> Iterator[tuple[int, Array]]:
        """Yield the end of each pass up to the node `end`, and the pass's indices into the sorted `read_nodes`."""
        start, (max_tokens, max_inputs, *_) = self.next_node, self._limits
        while start < end:
            first_read = read_nodes.searchsorted(start)
            last_sequence = self._sequence_starts.searchsorted(start, "right") - 1 + (max_inputs or self.node_count)
            # Logits are wider than any other activation.
            node_limits = read_nodes[first_read + max(max_tokens // 4, 1) - 1 :][:1] + 1
            pass_end = min(end, start + max_tokens, *self._sequence_starts[last_sequence:][:1], *node_limits)
            yield pass_end, np.arange(first_read, read_nodes.searchsorted(pass_end))
            start = pass_end

    def find_slots(self, nodes: Array) -> Array:
        """Return the slots of `nodes` in the next pass: the previous pass's last path, then the new nodes."""
        new_slots = nodes - self.next_node + len(self._path_nodes)
        return np.where(nodes >= self.next_node, new_slots, self._path_nodes.searchsorted(nodes))

    def run_pass(
        self, model: Any, end: int, read_nodes: Array, pruning: Pruning, on_layer: LayerCallback | None = None
    ) -> Any:
        """Run `model` on the nodes from `next_node` to `end`, and return the logits of `read_nodes`."""
        new_nodes, device = np.arange(self.next_node, end), model.device
        self._slot_nodes = np.append(self._path_nodes, new_nodes)
        path_slots = np.flatnonzero(self._subtree_ends[self._slot_nodes] >= end)
        self._tile_groups, self._masks = list(self._group_tiles(device)), dict[tuple[Any, int], Any]()
        self._path_slots, self._on_layer, self._layer_index = copy_to_device(path_slots, device), on_layer, 0
        self._slot_depths = copy_to_device(self._depths[self._slot_nodes], device)
        columns = {"input_ids": self._token_ids[new_nodes], "position_ids": self._depths[new_nodes]}
        columns["attention_mask"] = np.ones_like(new_nodes)  # or transformers searches `position_ids` for boundaries
        inputs = {name: copy_to_device(values[None], device) for name, values in columns.items()}
        pruning_context = prune_positions(model, inputs["input_ids"], read_nodes - self.next_node, pruning)
        with use_attention_plan(model, self), pruning_context as read_logits:
            logits = read_logits(model(**inputs))
        self._path_nodes, self.next_node = self._slot_nodes[path_slots], end
        return logits

    def _group_tiles(self, device: Any) -> Iterator[_TileGroup]:
        subtree_ends, slot_count = self._subtree_ends[self._slot_nodes], len(self._slot_nodes)
        # In slot numbers, which differ from node numbers by a constant for the nodes of this pass.
        end_slots = copy_to_device(subtree_ends + len(self._path_nodes) - self.next_node, device)
        tile_starts = range(len(self._path_nodes), slot_count, _TILE_SIZE)
        query_lists = [np.arange(start, min(start + _TILE_SIZE, slot_count)) for start in tile_starts]
        key_lists = [
            np.append(np.flatnonzero(subtree_ends[: slots[0]] > self._slot_nodes[slots[0]]), slots)
            for slots in query_lists
        ]
        # On a CPU, one tile's keys stay in its cache. Elsewhere, each call has a fixed cost.
        group_size = (
            max(4 * self._limits.max_tokens // max(map(len, key_lists)), 1) if devices.is_accelerator(device) else 1
        )
        for start in range(0, len(query_lists), group_size):
            query_slots = copy_to_device(pad_rows(query_lists[start:][:group_size], slot_count - 1), device)
            key_slots = copy_to_device(pad_rows(key_lists[start:][:group_size], -1), device)
            keys, queries = key_slots[:, None, :], query_slots[:, :, None]
            is_ancestor = (keys >= 0) & (keys <= queries) & (queries < end_slots[keys])
            yield _TileGroup(query_slots, key_slots.clamp(min=0), is_ancestor)

    def compute_attention(self, kernel: AttentionKernel, query: Any, key: Any, value: Any, rule: MaskRule) -> Any:
        layer_index, self._layer_index = self._layer_index, self._layer_index + 1
        query, *states = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
        if len(self._path_nodes):
            states = [torch.cat(pair) for pair in zip(self._path_states[layer_index], states, strict=True)]
        key, value = states
        self._path_states[layer_index : layer_index + 1] = [
            (select_slots(key, self._path_slots), select_slots(value, self._path_slots))
        ]
        if self._on_layer:
            self._on_layer(layer_index, states)
        outputs = []
        for index, (query_slots, key_slots, is_ancestor) in enumerate(self._tile_groups):
            if (rule, index) not in self._masks:
                depths = self._slot_depths[query_slots], self._slot_depths[key_slots]
                self._masks[rule, index] = rule.build_mask(*depths, is_ancestor, query.dtype)
            tiles = (
                select_slots(query, query_slots - len(self._path_nodes)),
                select_slots(key, key_slots),
                select_slots(value, key_slots),
            )
            query_tiles, key_tiles, value_tiles = (tensor.transpose(1, 2) for tensor in tiles)
            mask = self._masks[rule, index].to(query.device)
            outputs.append(kernel.compute_output(query_tiles, key_tiles, value_tiles, mask).flatten(0, 1))
        return torch.cat(outputs)[None, : len(query)]


def select_slots(states: Any, slots: Any) -> Any:
    """Return `states[slots]`. A model's layers may be on several GPUs."""
    return states.index_select(0, slots.flatten().to(states.device)).unflatten(0, slots.shape)
