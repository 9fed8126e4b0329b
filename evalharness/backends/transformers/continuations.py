"""The token predictions that a list of prompts needs, and their sums by continuation."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from evalharness.backends.capabilities import Batches
from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.prompt_tokenization import TokenizedPrompt
from evalharness.common.arrays import Array

type TargetLogProbs = Iterable[tuple[Array, Any]]  # indices of targets, and their log-probabilities


class ContinuationTargets:
    """A target is one token of one continuation. It is predicted at one position of one sequence.

    A continuation's last token is never an input, so continuations that differ only in that token share a sequence.
    """

    def __init__(self, prompts: Sequence[TokenizedPrompt], decoder_start_ids: list[int] | None = None) -> None:
        self.sequences: list[Array] = []
        self.contexts: list[Array] = []  # of each sequence, without its last token: the part whose logits are not read
        sequence_indices, sequence_prompts = [], []
        for prompt_index, prompt in enumerate(prompts):
            context = np.array(decoder_start_ids or prompt.context, np.int32)
            index_by_stem: dict[tuple[int, ...], int] = {}
            for stem in (tuple(tokens[:-1]) for tokens in prompt.continuations):
                if stem not in index_by_stem:
                    index_by_stem[stem] = len(self.sequences)
                    self.sequences.append(np.append(context, np.array(stem, np.int32)))
                    self.contexts.append(context[:-1])
                    sequence_prompts.append(prompt_index)
                sequence_indices.append(index_by_stem[stem])
        continuations = [tokens for prompt in prompts for tokens in prompt.continuations]
        token_counts = np.array(list(map(len, continuations)))
        self.lengths, self.sequence_prompts = np.array(list(map(len, self.sequences))), np.array(sequence_prompts)
        self.token_ids = np.fromiter(chain.from_iterable(continuations), np.int64)
        self.sequence_indices = np.repeat(sequence_indices, token_counts)
        distances_to_end = token_counts.cumsum().repeat(token_counts) - np.arange(len(self.token_ids))
        self.positions = self.lengths[self.sequence_indices] - distances_to_end
        self._continuation_indices = np.arange(len(continuations)).repeat(token_counts)
        self._prompt_starts = np.cumsum([0, *(len(prompt.continuations) for prompt in prompts)])

    def select_targets(self, sequence_indices: Array) -> tuple[Array, Array]:
        """Return the indices of the targets in `sequence_indices`, and each target's index into `sequence_indices`."""
        row_indices = np.full(len(self.sequences), -1)
        row_indices[sequence_indices] = np.arange(len(sequence_indices))
        target_indices = np.flatnonzero((target_rows := row_indices[self.sequence_indices]) >= 0)
        return target_indices, target_rows[target_indices]

    def locate_targets(self, sequence_indices: Array, width: int, start: int = 0) -> tuple[Array, Array, Array]:
        """Locate the targets in padded rows, which have `width` tokens from the position `start` of each sequence.

        Return the targets' indices, the distinct flat indices that predict them, and each target's index into those.
        """
        target_indices, row_indices = self.select_targets(sequence_indices)
        flat_indices = row_indices * width + self.positions[target_indices] - start
        token_indices, logit_rows = np.unique(flat_indices, return_inverse=True)
        return target_indices, token_indices, logit_rows

    def gather_log_probs(self, logits: Any, logit_rows: Array, target_indices: Array) -> Any:
        """Return the log-probability of each of `target_indices`, from its row of `logits`, on the same device."""
        flat_indices = logit_rows * logits.shape[1] + self.token_ids[target_indices]
        return logits.float().log_softmax(dim=-1).flatten()[copy_to_device(flat_indices, logits.device)]

    def order_log_probs(self, batches: TargetLogProbs) -> list[Any]:
        """For verification, return one tensor with the log-probability of every target."""
        target_indices, log_probs = zip(*batches, strict=True)
        return [torch.cat(log_probs).cpu()[np.concatenate(target_indices).argsort()]]

    def sum_log_probs(self, batches: TargetLogProbs) -> Batches[list[Array]]:
        """Return the log-likelihoods of each prompt's continuations, as soon as `batches` has all of its targets."""
        target_prompts = self.sequence_prompts[self.sequence_indices]
        pending_counts, scores = np.bincount(target_prompts), np.zeros(self._prompt_starts[-1])
        prompt_scores = np.split(scores, self._prompt_starts[1:-1])

        def add_batch(batch: tuple[Array, Array]) -> tuple[list[int], list[Array]]:
            target_indices, log_probs = batch
            np.add.at(scores, self._continuation_indices[target_indices], log_probs)
            np.subtract.at(pending_counts, target_prompts[target_indices], 1)
            prompt_indices = np.unique(target_prompts[target_indices])
            finished_indices = prompt_indices[pending_counts[prompt_indices] == 0].tolist()
            return finished_indices, [prompt_scores[index] for index in finished_indices]

        return map(add_batch, batches)
