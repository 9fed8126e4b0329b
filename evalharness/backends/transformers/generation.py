"""The greedy decoding loop, for any `Decoder`."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from evalharness.backends import devices
from evalharness.backends.capabilities import Batches, GenerationConfig
from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.batching import pad_rows
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError

_ACCELERATOR_STEPS_PER_READ = 8  # each read of the new tokens makes the host wait for the device


class Decoder(Protocol):
    """The state of one batch of prompts. Logits have one row per unfinished prompt."""

    prompt_indices: Array
    forced_ids: list[Any]  # the tokens of each prompt that `prefill_prompts` does not consume

    def prefill_prompts(self) -> Any:
        """Return the first logits."""

    def append_tokens(self, token_ids: Any) -> Any:
        """Return the logits that follow `token_ids`."""

    def select_rows(self, row_indices: Array) -> None:
        """Remove all rows except `row_indices`."""


class GreedySearch:
    """Decodes without `model.generate`, which would apply the checkpoint's beam search and penalties."""

    def __init__(self, model: Any, tokenizer: Any, eos_ids: set[int], config: GenerationConfig) -> None:
        self._model, self._tokenizer, self._eos_ids, self._config = model, tokenizer, eos_ids, config
        self._max_stop_tokens = max((len(text.encode()) for text in config.stop), default=1)  # a byte or more each
        self._steps_per_read = _ACCELERATOR_STEPS_PER_READ if devices.is_accelerator(model.device) else 1

    @torch.inference_mode()
    def generate_tokens(self, decoder: Decoder) -> Batches[list[list[int]]]:
        """Yield each prompt's generated tokens as soon as it finishes, and remove its row from the batch."""
        logits, step = decoder.prefill_prompts(), 0
        forced_ids = copy_to_device(pad_rows(decoder.forced_ids, -1), logits.device)
        first_steps, rows = np.array(list(map(len, decoder.forced_ids))), np.arange(len(logits))
        generated_ids: list[list[int]] = [[] for _ in rows]
        while True:
            # A row must not outlast its token budget, which may end at the model's last position.
            end_step = min(step + self._steps_per_read, int(first_steps[rows].min()) + self._config.max_new_tokens)
            chunk_start, chunk_ids = step, []
            for step in range(chunk_start, end_step):
                max_logits, token_ids = logits.max(dim=-1)
                chunk_ids.append(token_ids.where(max_logits.isfinite(), -1))
                if step < forced_ids.shape[1]:
                    token_ids = token_ids.where(forced_ids[:, step] < 0, forced_ids[:, step])
                if step + 1 < end_step:
                    logits = decoder.append_tokens(token_ids)
            step, row_chunks = end_step, zip(rows, torch.stack(chunk_ids, dim=1).tolist(), strict=True)
            is_finished = np.array(
                [
                    self._extend_row(generated_ids[row], new_ids[max(first_steps[row] - chunk_start, 0) :])
                    for row, new_ids in row_chunks
                ]
            )
            if is_finished.any():
                yield decoder.prompt_indices[rows[is_finished]], [generated_ids[row] for row in rows[is_finished]]
                if is_finished.all():
                    return
                decoder.select_rows(row_indices := _compact_rows(is_finished))
                index_tensor, rows = copy_to_device(row_indices, logits.device), rows[row_indices]
                token_ids, forced_ids = token_ids[index_tensor], forced_ids[index_tensor]
            logits = decoder.append_tokens(token_ids)

    def _extend_row(self, generated_ids: list[int], new_ids: list[int]) -> bool:
        """Append `new_ids` to `generated_ids`, up to the end of the text. Return whether the text has ended."""
        may_stop = self._has_stop(generated_ids[-self._max_stop_tokens :] + new_ids)
        for token_id in new_ids:
            if token_id < 0:
                dtype = str(self._model.dtype).removeprefix("torch.")
                raise InputError(f"the model returned NaN or infinity in {dtype}")
            if token_id in self._eos_ids:
                return True
            generated_ids.append(token_id)
            if may_stop and self._has_stop(generated_ids[-self._max_stop_tokens - 1 :]):
                return True
        return len(generated_ids) >= self._config.max_new_tokens

    def _has_stop(self, token_ids: list[int]) -> bool:
        valid_ids = [token_id for token_id in token_ids if token_id >= 0]
        text = self._tokenizer.decode(valid_ids, clean_up_tokenization_spaces=False)
        return any(stop in text for stop in self._config.stop)


def _compact_rows(is_finished: Array) -> Array:
    """Return the indices of the unfinished rows, with the last ones in the gaps, so that few rows move."""
    row_indices = np.arange(row_count := int((~is_finished).sum()))
    row_indices[is_finished[:row_count]] = row_count + np.flatnonzero(~is_finished[row_count:])
    return row_indices


def compute_sample_log_probs(decoders: Iterable[Decoder], token_ids: Sequence[int]) -> list[Any]:
    """For verification, return each prompt's log-probabilities before and after each of `token_ids`.

    The prompt with index 0 has only its first log-probabilities, so that its row is removed from a batch.
    """
    log_probs: dict[int, list[Any]] = {}
    for decoder in decoders:
        logits, prompt_indices = decoder.prefill_prompts(), decoder.prompt_indices.tolist()
        forced_ids = dict(zip(prompt_indices, decoder.forced_ids, strict=True))
        pending_ids = {index: [*forced_ids[index].tolist(), *(token_ids if index else ())] for index in prompt_indices}
        while True:
            for index, row_logits in zip(prompt_indices, logits, strict=True):
                if len(pending_ids[index]) <= len(token_ids) * bool(index):
                    log_probs.setdefault(index, []).append(row_logits.float().log_softmax(dim=-1))
            is_finished = np.array([not pending_ids[index] for index in prompt_indices])
            if is_finished.all():
                break
            if is_finished.any():
                decoder.select_rows(row_indices := _compact_rows(is_finished))
                prompt_indices = [prompt_indices[row] for row in row_indices]
            logits = decoder.append_tokens(
                logits.new_tensor([pending_ids[index].pop(0) for index in prompt_indices], dtype=torch.long)
            )
    return [torch.stack(log_probs[index]) for index in sorted(log_probs)]
