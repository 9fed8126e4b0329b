"""Scores and generates continuations with an encoder-decoder model. The encoder runs once per prompt."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from evalharness.backends.capabilities import Batches, GenerationConfig
from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers import generation
from evalharness.backends.transformers.attention import skip_padding_checks
from evalharness.backends.transformers.batching import BatchLimits, Layout, pad_rows, plan_batches
from evalharness.backends.transformers.continuations import ContinuationTargets
from evalharness.backends.transformers.layouts import prepare_inputs
from evalharness.backends.transformers.model_runner import ModelAcquirer, ModelRunner
from evalharness.backends.transformers.prompt_tokenization import TokenizedPrompt, get_leading_special_ids
from evalharness.backends.transformers.pruning import Pruning, prune_positions
from evalharness.backends.transformers.token_batches import TokenBatch
from evalharness.backends.transformers.verification import SAMPLE_LIMITS, SAMPLE_PROMPTS
from evalharness.common.arrays import Array
from evalharness.common.errors import NotApplicable


class Seq2SeqStrategy(NamedTuple):
    layout: Layout
    pruning: Pruning = Pruning.OUTPUT_LAYER  # with `Pruning.NONE`, a batch has one row and no cache


_STRATEGIES = [
    Seq2SeqStrategy(Layout.PADDED),
    Seq2SeqStrategy(Layout.EXACT),
    Seq2SeqStrategy(Layout.EXACT, Pruning.NONE),
]


def _get_decoder_start_id(runner: ModelRunner) -> int:
    for config in (runner.model.generation_config, runner.model.config):
        if (token_id := getattr(config, "decoder_start_token_id", None)) is not None:
            return int(token_id)
    # Use the model's label shifting for training: mBART starts with the language code, T5Gemma with BOS.
    labels = torch.tensor([runner.tokenizer("a").input_ids])
    try:
        return int(runner.model.prepare_decoder_input_ids_from_labels(labels=labels)[0, 0])
    except (AttributeError, TypeError, ValueError):
        raise NotApplicable("it cannot be prompted: its config has no 'decoder_start_token_id'") from None


class Seq2SeqScorer:
    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner
        start_id, special_ids = _get_decoder_start_id(runner), get_leading_special_ids(runner.tokenizer)
        self._start_ids = special_ids if special_ids[:1] == [start_id] else [start_id, *special_ids]

    def score_continuations(self, prompts: list[TokenizedPrompt]) -> Batches[list[Array]]:
        targets, strategy = ContinuationTargets(prompts, self._start_ids), self.select_scoring_strategy()
        batches = self._build_batches(prompts, strategy, self._runner.limits)
        return targets.sum_log_probs(self._runner.map_batches(partial(self._score_batch, targets, strategy), batches))

    def generate_tokens(self, prompts: list[TokenizedPrompt], config: GenerationConfig) -> Batches[list[list[int]]]:
        model, strategy = self._runner.model, self.select_generation_strategy()
        eos_ids = set(np.ravel(model.generation_config.eos_token_id).tolist())
        search = generation.GreedySearch(model, self._runner.tokenizer, eos_ids, config)
        return chain.from_iterable(
            map(search.generate_tokens, self._create_decoders(prompts, strategy, self._runner.limits))
        )

    def select_scoring_strategy(self) -> Seq2SeqStrategy:
        targets = ContinuationTargets(SAMPLE_PROMPTS, self._start_ids)

        def compute_outputs(strategy: Seq2SeqStrategy) -> list[Any]:
            score_batch = partial(self._score_batch, targets, strategy, lambda: nullcontext(self._runner.model))
            return targets.order_log_probs(
                map(score_batch, self._build_batches(SAMPLE_PROMPTS, strategy, SAMPLE_LIMITS[strategy.layout]))
            )

        return self._runner.select_verified("scoring", _STRATEGIES, compute_outputs)

    def select_generation_strategy(self) -> Seq2SeqStrategy:
        def compute_outputs(strategy: Seq2SeqStrategy) -> list[Any]:
            decoders = self._create_decoders(SAMPLE_PROMPTS, strategy, SAMPLE_LIMITS[strategy.layout])
            return generation.compute_sample_log_probs(decoders, SAMPLE_PROMPTS[0].context[:2])

        return self._runner.select_verified("generation", _STRATEGIES, compute_outputs)

    def _build_batches(
        self, prompts: list[TokenizedPrompt], strategy: Seq2SeqStrategy, limits: BatchLimits
    ) -> Iterator[TokenBatch]:
        batcher = self._runner.create_batcher(strategy.layout, limits if strategy.pruning else limits.limit_inputs(1))
        return batcher.build_batches(range(len(prompts)), {"input_ids": [prompt.context for prompt in prompts]})

    def _create_decoders(
        self, prompts: list[TokenizedPrompt], strategy: Seq2SeqStrategy, limits: BatchLimits
    ) -> Iterator[generation.Decoder]:
        # Each batch costs one forward pass per token, so it is larger than a batch for scoring.
        limits = limits._replace(max_tokens=4 * limits.max_tokens, call_tokens=limits.max_tokens)
        batches = self._build_batches(prompts, strategy, limits)
        return (
            _Seq2SeqDecoder(self._runner.model, batch, self._start_ids, bool(strategy.pruning)) for batch in batches
        )

    def _score_batch(
        self, targets: ContinuationTargets, strategy: Seq2SeqStrategy, acquire_model: ModelAcquirer, batch: TokenBatch
    ) -> tuple[Array, Any]:
        prompt_rows = np.full(targets.sequence_prompts[-1] + 1, -1)
        prompt_rows[batch.keys] = np.arange(len(batch.keys))
        indices, batch_targets, log_probs = np.flatnonzero(prompt_rows[targets.sequence_prompts] >= 0), [], []
        # Each row of the decoder has a copy of its prompt's states.
        limits = self._runner.limits.limit_inputs(
            4 * self._runner.limits.max_tokens // batch.width if strategy.pruning else 1
        )
        with acquire_model() as model, prepare_inputs(model, batch, model.device) as encoder_inputs:
            encoder_output = model.get_encoder()(**encoder_inputs)
            for sequence_indices in map(
                indices.__getitem__, plan_batches(targets.lengths[indices], limits, strategy.layout)
            ):
                encoder_rows = prompt_rows[targets.sequence_prompts[sequence_indices]]
                inputs = _select_encoder_rows(encoder_output, encoder_inputs.get("attention_mask"), encoder_rows)
                rows = pad_rows([targets.sequences[index] for index in sequence_indices])
                inputs["decoder_input_ids"] = copy_to_device(rows, model.device)
                target_indices, token_indices, logit_rows = targets.locate_targets(sequence_indices, rows.shape[1])
                with prune_positions(
                    model, inputs["decoder_input_ids"], token_indices, strategy.pruning
                ) as read_logits:
                    logits = read_logits(model(**inputs))
                batch_targets.append(target_indices)
                log_probs.append(targets.gather_log_probs(logits, logit_rows, target_indices))
            return np.concatenate(batch_targets), torch.cat(log_probs)


class _Seq2SeqDecoder:
    def __init__(self, model: Any, batch: TokenBatch, start_ids: list[int], uses_cache: bool) -> None:
        self._model, self._batch, self._start_ids = model, batch, start_ids
        self.prompt_indices, self.forced_ids = np.array(batch.keys), [np.zeros(0, np.int64)] * len(batch.keys)
        self._uses_cache, self._uncached_ids = uses_cache, list[Any]()
        self._cache: Any = None

    def prefill_prompts(self) -> Any:
        with prepare_inputs(self._model, self._batch, self._model.device) as inputs:
            self._inputs = {
                "encoder_outputs": self._model.get_encoder()(**inputs),
                "attention_mask": inputs.get("attention_mask"),
            }
        start_ids = np.tile(self._start_ids, (len(self.prompt_indices), 1))
        return self.append_tokens(copy_to_device(start_ids, self._model.device))

    def append_tokens(self, token_ids: Any) -> Any:
        decoder_ids = torch.cat([*self._uncached_ids, token_ids.reshape(len(token_ids), -1)], dim=1)
        with skip_padding_checks(self._model):
            output = self._model(
                **self._inputs, decoder_input_ids=decoder_ids, cache=self._cache, use_cache=self._uses_cache
            )
        self._cache, self._uncached_ids = (output.cache, []) if self._uses_cache else (None, [decoder_ids])
        return output.logits[:, -1]

    def select_rows(self, row_indices: Array) -> None:
        self._inputs = _select_encoder_rows(
            self._inputs["encoder_outputs"], self._inputs["attention_mask"], row_indices
        )
        self._cache.reorder_cache(copy_to_device(row_indices, self._model.device))


def _select_encoder_rows(encoder_output: Any, attention_mask: Any, row_indices: Array) -> dict[str, Any]:
    """Return the decoder's inputs for the prompts at `row_indices`."""
    states = encoder_output.last_hidden_state
    index_tensor = copy_to_device(row_indices, states.device)
    return {
        "encoder_outputs": type(encoder_output)(last_hidden_state=states[index_tensor]),
        "attention_mask": None if attention_mask is None else attention_mask.to(states.device)[index_tensor],
    }
