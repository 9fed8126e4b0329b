"""Trains all of a transformer's weights with BERT's hyperparameters.

A batch does not depend on the number of processes or on the memory: each process computes a shard of it, in as many
micro-batches as it needs, and the gradients are summed.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from evalharness.backends.base import is_out_of_memory
from evalharness.backends.finetuning import Hyperparameters, TrainingSet
from evalharness.backends.transformers import training_data
from evalharness.backends.transformers.model_runner import ModelRunner
from evalharness.backends.transformers.training_data import TrainingExample
from evalharness.common import progress
from evalharness.common.errors import InputError
from evalharness.common.integrity import is_intact, write_with_checksum

_WARMUP_RATIO, _WEIGHT_DECAY, _MAX_GRAD_NORM = 0.1, 0.01, 1.0
_BATCHES_PER_BUCKET = 50
_MAX_MICRO_BATCH_TOKENS = {"cpu": 2048, "accelerator": 32_768}
_CHECKPOINT_INTERVAL_SECONDS = 60
_STEPS_PER_DIVERGENCE_CHECK = 50


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the checkpoint at `path`, or None if it is missing or corrupt."""
    with suppress(FileNotFoundError):  # a concurrent run that finishes deletes the file
        if is_intact(path):
            return torch.load(path, map_location="cpu", weights_only=True)
    return None


class Trainer:
    def __init__(
        self, runner: ModelRunner, training_set: TrainingSet, hyperparameters: Hyperparameters, accelerator: Accelerator
    ) -> None:
        self._runner, self._accelerator = runner, accelerator
        self._training_set, self._hyperparameters = training_set, hyperparameters
        self._gradient_norms: dict[int, Any] = {}  # by step, since the last check for divergence
        self._parameters = list(runner.model.parameters())
        parameter_groups = [
            {"params": [tensor for tensor in self._parameters if tensor.ndim > 1], "weight_decay": _WEIGHT_DECAY},
            {"params": [tensor for tensor in self._parameters if tensor.ndim <= 1], "weight_decay": 0},  # biases, norms
        ]
        # The model is not prepared: DistributedDataParallel cannot retry a backward pass that ran out of memory.
        self._optimizer = accelerator.prepare(
            torch.optim.AdamW(parameter_groups, fused=runner.device.type in ("cpu", "cuda"))
        )
        self._max_tokens = _MAX_MICRO_BATCH_TOKENS["cpu" if runner.device.type == "cpu" else "accelerator"]

    def train_model(self, checkpoint_path: Path | None, checkpoint: dict[str, Any] | None) -> None:
        """Train from `checkpoint`, saving to `checkpoint_path`. The last checkpoint contains only the weights."""
        examples, model = training_data.build_examples(self._runner, self._training_set), self._runner.model.train()
        batches, first_step = list(self._iterate_batches(examples)), 0
        # Unlike `Accelerator.save_state`, one file is replaced atomically and can be sent to machines without a copy.
        components = {"model": model, "optimizer": self._optimizer, "scaler": self._accelerator.scaler}
        if checkpoint:
            first_step = checkpoint["step"]
            progress.log_message(f"Resuming fine-tuning at step {first_step:,} of {len(batches):,}")
            for name in components.keys() & checkpoint.keys():
                components[name].load_state_dict(checkpoint[name])
        last_save_time, step_count, warmup_steps = time.monotonic(), len(batches), int(_WARMUP_RATIO * len(batches))
        with progress.track_step("  fine-tuning", step_count - first_step) as advance:
            for step in range(first_step, step_count):
                schedule_factor = min(
                    (step + 1) / (warmup_steps + 1), (step_count - step) / (step_count - warmup_steps)
                )
                self._run_step(batches[step], step, self._hyperparameters.learning_rate * schedule_factor)
                advance(1)
                is_last = step + 1 == step_count
                is_save_due = is_last or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS
                if is_last or (step + 1) % _STEPS_PER_DIVERGENCE_CHECK == 0:
                    self._require_finite_gradients()
                # Only rank 0 saves, so it must not raise an error that the other ranks do not.
                if checkpoint_path and is_save_due and not self._find_divergent_step():
                    saved_names = (
                        ["model"] if is_last else [name for name in components if components[name] is not None]
                    )
                    with write_with_checksum(checkpoint_path) as file:
                        torch.save(
                            {name: components[name].state_dict() for name in saved_names} | {"step": step + 1}, file
                        )
                    last_save_time = time.monotonic()
        model.eval()

    def _iterate_batches(self, examples: list[TrainingExample]) -> Iterator[tuple[TrainingExample, ...]]:
        """Yield batches of `examples` of similar length, in random order, each sorted by descending length."""
        rng, batch_size = np.random.RandomState(self._hyperparameters.seed), self._hyperparameters.batch_size
        for _ in range(self._hyperparameters.epochs):
            shuffled_examples = (examples[index] for index in rng.permutation(len(examples)))
            batches: list[tuple[TrainingExample, ...]] = []
            for bucket in batched(shuffled_examples, batch_size * _BATCHES_PER_BUCKET):
                batches += batched(sorted(bucket, key=lambda example: -example.length), batch_size)
            yield from (batches[index] for index in rng.permutation(len(batches)))

    def _run_step(self, batch: tuple[TrainingExample, ...], step: int, learning_rate: float) -> None:
        while not self._accumulate_gradients(batch, step):
            progress.log_message("Out of memory; retrying with smaller micro-batches")
        if self._accelerator.num_processes > 1:
            self._reduce_gradients()
        gradient_norm = self._accelerator.clip_grad_norm_(self._parameters, _MAX_GRAD_NORM)
        if self._accelerator.scaler is None:  # a scaler skips a step whose gradients are not finite
            self._gradient_norms[step + 1] = gradient_norm
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()

    def _require_finite_gradients(self) -> None:
        """Check the steps since the last check. The host waits for the device, so this is not done at every step."""
        if step := self._find_divergent_step():
            raise InputError(f"fine-tuning produced NaN or infinity at step {step}; reduce learning_rate")
        self._gradient_norms.clear()

    def _find_divergent_step(self) -> int | None:
        norms = torch.stack(list(self._gradient_norms.values())).tolist() if self._gradient_norms else []
        return next(
            (step for step, norm in zip(self._gradient_norms, norms, strict=True) if not np.isfinite(norm)), None
        )

    def _accumulate_gradients(self, batch: tuple[TrainingExample, ...], step: int) -> bool:
        """Compute the gradients of this process's shard of `batch`. Return False after an out-of-memory error."""
        self._optimizer.zero_grad()
        rank = self._accelerator.process_index
        # Dropout is seeded at every step, so that a checkpoint needs no random state.
        torch.manual_seed(int(np.random.SeedSequence([self._hyperparameters.seed, step, rank]).generate_state(1)[0]))
        remaining_examples = batch[rank :: self._accelerator.num_processes]
        while remaining_examples:
            tokens_per_example = remaining_examples[0].length * len(remaining_examples[0].inputs)
            example_count = max(self._max_tokens // tokens_per_example, 1)
            micro_batch, remaining_examples = remaining_examples[:example_count], remaining_examples[example_count:]
            try:
                with self._accelerator.autocast():
                    loss = training_data.compute_total_loss(self._runner, self._training_set.head_type, micro_batch)
                self._accelerator.backward(loss / len(batch))
            except Exception as error:
                if not is_out_of_memory(error) or len(micro_batch) == 1:
                    raise
                self._max_tokens = len(micro_batch) // 2 * tokens_per_example
                return False
        return True

    def _reduce_gradients(self) -> None:
        gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in self._parameters]
        gradient_sum = self._accelerator.reduce(torch.nn.utils.parameters_to_vector(gradients), "sum")
        sizes = [tensor.numel() for tensor in self._parameters]
        for tensor, gradient in zip(self._parameters, gradient_sum.split(sizes), strict=True):
            tensor.grad = gradient.view_as(tensor)
