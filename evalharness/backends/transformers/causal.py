"""Scores and generates continuations with a causal model, in the fastest way that is verified for it."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from evalharness.backends.capabilities import Batches, GenerationConfig
from evalharness.backends.devices import copy_to_device, copy_to_host
from evalharness.backends.transformers import batching, generation
from evalharness.backends.transformers.attention import uses_sdpa
from evalharness.backends.transformers.batching import BatchLimits, Layout
from evalharness.backends.transformers.continuations import ContinuationTargets, TargetLogProbs
from evalharness.backends.transformers.layouts import supports_packing
from evalharness.backends.transformers.model_runner import ModelRunner
from evalharness.backends.transformers.packed_decoder import create_packed_decoders
from evalharness.backends.transformers.prefix_cache import PrefixCache, has_only_attention_layers
from evalharness.backends.transformers.prefix_tree import PrefixTree
from evalharness.backends.transformers.prompt_tokenization import TokenizedPrompt
from evalharness.backends.transformers.pruning import Pruning, prune_positions
from evalharness.backends.transformers.stepwise_decoder import StepwiseDecoder
from evalharness.backends.transformers.verification import SAMPLE_LIMITS, SAMPLE_PROMPTS
from evalharness.common.arrays import Array
from evalharness.common.errors import ModelLoadError


class CausalStrategy(NamedTuple):
    layout: Layout  # with `Layout.EXACT`, a batch has one row
    pruning: Pruning = Pruning.OUTPUT_LAYER
    shares_prefix: bool = False
    uses_cache: bool = False


_PACKED_STRATEGIES = [
    CausalStrategy(Layout.PACKED, pruning, shares_prefix=True, uses_cache=True)
    for pruning in (Pruning.LAST_FEED_FORWARD, Pruning.OUTPUT_LAYER)
]
_PREFIX_STRATEGY = CausalStrategy(Layout.PADDED, shares_prefix=True, uses_cache=True)
_RECURRENT_STRATEGY = CausalStrategy(Layout.PADDED, uses_cache=True)
_UNCACHED_STRATEGIES = [
    CausalStrategy(Layout.PADDED),
    CausalStrategy(Layout.EXACT),
    CausalStrategy(Layout.EXACT, Pruning.NONE),
]


class CausalScorer:
    def __init__(self, runner: ModelRunner) -> None:
        self._runner, self._model = runner, runner.model
        self._sharing_strategies = []
        if has_only_attention_layers(self._model):
            self._sharing_strategies = [*_PACKED_STRATEGIES * supports_packing(self._model), _PREFIX_STRATEGY]
        runner.verify_once("causality", self._require_causality)

    def score_continuations(self, prompts: list[TokenizedPrompt]) -> Batches[list[Array]]:
        targets = ContinuationTargets(prompts)
        batches = (
            self._score_sequences(targets, indices, strategy, self._runner.limits)
            for strategy, indices in self._split_by_length(targets.lengths, self.select_scoring_strategy())
        )
        return targets.sum_log_probs(copy_to_host(chain.from_iterable(batches)))

    def generate_tokens(self, prompts: list[TokenizedPrompt], config: GenerationConfig) -> Batches[list[list[int]]]:
        contexts, tokenizer = [np.array(prompt.context, np.int32) for prompt in prompts], self._runner.tokenizer
        max_lengths = np.array(list(map(len, contexts))) + config.max_new_tokens - 1
        decoders = chain.from_iterable(
            self._create_decoders(contexts, indices, config.max_new_tokens, strategy, self._runner.limits)
            for strategy, indices in self._split_by_length(max_lengths, self.select_generation_strategy())
        )
        eos_ids = {tokenizer.eos_token_id, *np.ravel(self._model.generation_config.eos_token_id).tolist()}
        search = generation.GreedySearch(self._model, tokenizer, eos_ids, config)
        return chain.from_iterable(map(search.generate_tokens, decoders))

    def select_scoring_strategy(self) -> CausalStrategy:
        targets = ContinuationTargets(SAMPLE_PROMPTS)

        def compute_outputs(strategy: CausalStrategy) -> list[Any]:
            batches = self._score_sequences(
                targets, np.arange(len(targets.sequences)), strategy, SAMPLE_LIMITS[strategy.layout]
            )
            return targets.order_log_probs(batches)

        strategies = [*self._sharing_strategies, *_UNCACHED_STRATEGIES]
        return self._runner.select_verified("scoring", strategies, compute_outputs)

    def select_generation_strategy(self) -> CausalStrategy:
        contexts = [np.array(prompt.context, np.int32) for prompt in SAMPLE_PROMPTS]

        def compute_outputs(strategy: CausalStrategy) -> list[Any]:
            decoders = self._create_decoders(
                contexts, np.arange(len(contexts)), 3, strategy, SAMPLE_LIMITS[strategy.layout]
            )
            return generation.compute_sample_log_probs(decoders, contexts[0][:2].tolist())

        strategies = [*self._sharing_strategies, _RECURRENT_STRATEGY, *_UNCACHED_STRATEGIES]
        return self._runner.select_verified("generation", strategies, compute_outputs)

    def _require_causality(self) -> None:
        # The rows have one shape, so that a causal model rounds their common prefix equally.
        input_ids = torch.tensor([[5, 6, 7, 8, 9], [5, 6, 7, 10, 11]], device=self._model.device)
        with torch.inference_mode():
            first_log_probs, second_log_probs = self._model(input_ids).logits[:, :3].float().log_softmax(dim=-1)
        if (first_log_probs - second_log_probs).abs().max() > (1e-3 if self._model.dtype == torch.float32 else 0.3):
            raise ModelLoadError("it cannot be prompted: its predictions depend on the tokens that follow")

    def _split_by_length(self, lengths: Array, strategy: CausalStrategy) -> list[tuple[CausalStrategy, Array]]:
        """Return the strategy for each group of indices into `lengths`."""
        is_long = lengths > self._runner.max_layout_length
        groups = (
            (CausalStrategy(Layout.EXACT, min(strategy.pruning, Pruning.OUTPUT_LAYER)), is_long),
            (strategy, ~is_long),
        )
        return [(group_strategy, np.flatnonzero(mask)) for group_strategy, mask in groups if mask.any()]

    def _score_sequences(
        self, targets: ContinuationTargets, indices: Array, strategy: CausalStrategy, limits: BatchLimits
    ) -> TargetLogProbs:
        score_sequences = self._score_tree if strategy.layout is Layout.PACKED else self._score_rows
        return score_sequences(targets, indices, strategy, limits)

    @torch.inference_mode()
    def _score_tree(
        self, targets: ContinuationTargets, indices: Array, strategy: CausalStrategy, limits: BatchLimits
    ) -> TargetLogProbs:
        indices = batching.sort_by_tokens(targets.sequences, indices)
        sequences = [targets.sequences[index] for index in indices]
        tree = PrefixTree(sequences, batching.count_shared_tokens(sequences), limits)
        target_indices, row_indices = targets.select_targets(indices)
        # Only the nodes after a sequence's context predict a target.
        read_paths = [
            path[len(targets.contexts[index]) :].copy()
            for index, path in zip(indices, tree.iterate_paths(), strict=True)
        ]
        path_offsets = np.cumsum(list(map(len, read_paths))) - targets.lengths[indices]
        target_nodes = np.concatenate(read_paths)[path_offsets[row_indices] + targets.positions[target_indices]]
        read_nodes, read_indices = np.unique(target_nodes, return_inverse=True)
        for end, pass_reads in tree.plan_passes(tree.node_count, read_nodes):
            logits = tree.run_pass(self._model, end, read_nodes[pass_reads], strategy.pruning)
            if pass_reads.size:
                is_in_pass = (read_indices >= pass_reads[0]) & (read_indices <= pass_reads[-1])
                logit_rows, pass_targets = read_indices[is_in_pass] - pass_reads[0], target_indices[is_in_pass]
                yield pass_targets, targets.gather_log_probs(logits, logit_rows, pass_targets)

    @torch.inference_mode()
    def _score_rows(
        self, targets: ContinuationTargets, indices: Array, strategy: CausalStrategy, limits: BatchLimits
    ) -> TargetLogProbs:
        """Score padded rows. A causal model needs no mask, because the padding follows every position that is read."""
        prefix_cache = PrefixCache(self._model)
        for prefix_length, group in _group_by_prefix(targets.contexts, indices, strategy, limits.call_tokens):
            group_limits = _limit_cached_rows(limits, strategy, targets.lengths[group].max())
            for batch in batching.plan_batches(targets.lengths[group] - prefix_length, group_limits, strategy.layout):
                rows = batching.pad_rows([targets.sequences[index][prefix_length:] for index in group[batch]])
                inputs = prefix_cache.expand_prefix(targets.sequences[group[0]][:prefix_length], len(batch))
                inputs["input_ids"] = copy_to_device(rows, self._model.device)
                target_indices, token_indices, logit_rows = targets.locate_targets(
                    group[batch], rows.shape[1], prefix_length
                )
                with prune_positions(self._model, inputs["input_ids"], token_indices, strategy.pruning) as read_logits:
                    logits = read_logits(self._model(**inputs))
                yield target_indices, targets.gather_log_probs(logits, logit_rows, target_indices)

    def _create_decoders(
        self, contexts: list[Array], indices: Array, max_new_tokens: int, strategy: CausalStrategy, limits: BatchLimits
    ) -> Iterator[generation.Decoder]:
        lengths, batches = np.array(list(map(len, contexts))), []
        batch_tokens = limits.call_tokens * max_new_tokens  # the overhead of decoding one more batch
        if strategy.layout is Layout.PACKED:  # a model's own attention function cannot read a separate prefix
            strategy = strategy._replace(shares_prefix=uses_sdpa(self._model))
        for prefix_length, group in _group_by_prefix(
            [tokens[:-1] for tokens in contexts], indices, strategy, batch_tokens
        ):
            row_lengths = lengths[group] - prefix_length
            group_limits = limits.limit_inputs(limits.max_tokens // 4)  # logits are wider than any other activation
            if strategy.layout is Layout.PACKED:  # the prefill is in several passes, and padding costs only memory
                row_lengths, max_tokens = row_lengths + max_new_tokens, limits.max_cache_tokens
                group_limits = group_limits._replace(max_tokens=max_tokens, call_tokens=max_tokens)
            else:
                group_limits = group_limits._replace(max_tokens=4 * limits.max_tokens, call_tokens=batch_tokens)
                group_limits = _limit_cached_rows(group_limits, strategy, lengths[group].max() + max_new_tokens)
            batches += [
                (prefix_length, group[batch])
                for batch in batching.plan_batches(row_lengths, group_limits, Layout.PADDED)
            ]
        if strategy.layout is Layout.PACKED:
            return create_packed_decoders(self._model, contexts, batches, max_new_tokens, limits, strategy.pruning)
        options = PrefixCache(self._model), strategy.uses_cache, strategy.pruning
        return (
            StepwiseDecoder(self._model, contexts, batch, prefix_length, *options) for prefix_length, batch in batches
        )


def _group_by_prefix(
    prefixes: list[Array], indices: Array, strategy: CausalStrategy, min_saved_tokens: int
) -> list[tuple[int, Array]]:
    if not strategy.shares_prefix:
        return [(0, indices)]
    groups = batching.group_by_prefix([prefixes[index] for index in indices], min_saved_tokens)
    return [(prefix_length, indices[group]) for prefix_length, group in groups]


def _limit_cached_rows(limits: BatchLimits, strategy: CausalStrategy, max_length: Any) -> BatchLimits:
    """In a model's own cache, each row has a copy of the prefix."""
    return limits.limit_inputs(1 if strategy.layout is Layout.EXACT else limits.max_cache_tokens // int(max_length))
