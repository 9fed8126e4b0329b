"""Loads a transformer and runs batches through it. Importing this module takes seconds."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

import torch

from evalharness.backends import devices
from evalharness.backends.base import SAMPLE_TEXT, RuntimeOptions
from evalharness.backends.devices import choose_device, copy_to_host
from evalharness.backends.transformers import layouts, loading
from evalharness.backends.transformers.attention import uses_sdpa
from evalharness.backends.transformers.batching import BatchLimits, Layout
from evalharness.backends.transformers.checkpoint import Checkpoint, ModelType
from evalharness.backends.transformers.packed_attention import supports_varlen
from evalharness.backends.transformers.token_batches import TokenBatch, TokenBatcher, tokenize_rows
from evalharness.backends.transformers.verification import select_verified
from evalharness.common import progress
from evalharness.common.arrays import Array
from evalharness.common.parallel import map_in_threads

type ModelAcquirer = Callable[[], AbstractContextManager[Any]]

_CPU_LIMITS = BatchLimits(max_tokens=1024, call_tokens=32)  # activations should fit in a CPU's cache
_ACCELERATOR_LIMITS = BatchLimits(max_tokens=32_768, call_tokens=4096)
_DEFAULT_CACHE_BYTES = 2**30
_SAMPLE_TEXTS = SAMPLE_TEXT[:45], SAMPLE_TEXT[49:67], SAMPLE_TEXT[-5:]  # of different lengths


class ModelRunner:
    def __init__(
        self,
        checkpoint: Checkpoint,
        model_type: ModelType,
        runtime: RuntimeOptions,
        dtype: str,
        max_length: int | None,
        new_labels: list[str] | None = None,
        clamp_length: bool = False,
    ) -> None:
        def load_model(device: Any) -> Any:
            try:
                return loading.load_model(checkpoint, model_type, device, dtype, new_labels)
            except torch.OutOfMemoryError:
                if device == "auto" or not can_shard:
                    raise
            progress.log_message(f"{checkpoint.source} is too large for one device; sharding it across all devices")
            return load_model("auto")

        can_shard = runtime.device in (None, "auto") and not new_labels
        with loading.suppress_transformers_logging(checkpoint):
            self.tokenizer = loading.load_tokenizer(checkpoint)
            self.model = load_model("auto" if runtime.device == "auto" and can_shard else choose_device(runtime.device))
            self.model_type, self.device = model_type, self.model.device
            self.max_length = loading.get_max_length(self.model, self.tokenizer, model_type, max_length, clamp_length)
        if new_labels and getattr(self.model.config, "pad_token_id", None) in (None, -1):  # training batches are padded
            self.model.config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id or 0
        limits = _ACCELERATOR_LIMITS if devices.is_accelerator(self.device) else _CPU_LIMITS
        max_cache_tokens = self._estimate_cache_capacity() if model_type == "language model" else 0
        self.limits = limits._replace(max_inputs=runtime.batch_size, max_cache_tokens=max_cache_tokens)
        self.max_layout_length = layouts.get_max_layout_length(self.model)
        self._verifications: dict[str, Any] = {}

    def _estimate_cache_capacity(self) -> int:
        """Return the number of tokens whose keys and values fit in half of a GPU's free memory, or else in 1 GB."""
        config = self.model.config.get_text_config()
        head_count = getattr(config, "num_attention_heads", None) or 1
        key_fraction = (getattr(config, "num_key_value_heads", None) or head_count) / head_count
        token_values = 2 * getattr(config, "num_hidden_layers", 1) * getattr(config, "hidden_size", 1) * key_fraction
        cache_bytes = (
            torch.cuda.mem_get_info(self.device)[0] / 2 if self.device.type == "cuda" else _DEFAULT_CACHE_BYTES
        )
        return int(cache_bytes / (token_values * self.model.dtype.itemsize))

    def verify_once[T](self, name: str, verify_model: Callable[[], T]) -> T:
        if name not in self._verifications:
            self._verifications[name] = verify_model()
        return self._verifications[name]

    def select_verified[T](self, name: str, candidates: Sequence[T], compute_outputs: Callable[[T], list[Any]]) -> T:
        return self.verify_once(name, partial(select_verified, self.model, candidates, compute_outputs))

    def create_batcher(self, layout: Layout, limits: BatchLimits | None = None) -> TokenBatcher:
        pad_token_ids = getattr(self.model.config, "pad_token_id", None), self.tokenizer.pad_token_id, 0
        pad_token_id = next(token_id for token_id in pad_token_ids if token_id is not None and token_id >= 0)
        return TokenBatcher(limits or self.limits, layout, self.max_layout_length, pad_token_id)

    def select_batcher(self) -> TokenBatcher:
        """Return a batcher with the fastest layout that does not change the outputs of an encoder or a task head."""
        # On a GPU, a packed row needs one attention call per distinct length, unless flash attention applies.
        has_varlen = uses_sdpa(self.model) and supports_varlen(self.device, self.model.dtype)
        has_row_outputs = self.model_type == "classifier" or hasattr(self.model, "projection")
        can_pack = layouts.supports_packing(self.model) and (has_varlen or not devices.is_accelerator(self.device))
        candidates = [*[Layout.PACKED] * (can_pack and not has_row_outputs), Layout.PADDED, Layout.EXACT]
        return self.create_batcher(self.select_verified("rows", candidates, self._compute_sample_outputs))

    def _compute_sample_outputs(self, layout: Layout) -> list[Any]:
        rows = [(text,) if self.model_type == "encoder" else ("Who?", text) for text in _SAMPLE_TEXTS]
        columns = tokenize_rows(self.tokenizer, rows, range(len(rows)), 64)
        row_names = ["logits", *["pooler_output"] * hasattr(self.model, "projection")]
        outputs = []
        for batch in self.create_batcher(layout, _ACCELERATOR_LIMITS).build_batches(rows, columns):
            with layouts.prepare_inputs(self.model, batch, self.device) as inputs:
                output = layouts.unpack_output(self.model(**inputs, output_hidden_states=True), batch, self.device)
            values = [getattr(output, name, None) for name in layouts.TOKEN_OUTPUTS]
            token_tensors = [tensor for value in values for tensor in (value if isinstance(value, tuple) else [value])]
            for index, length in enumerate(batch.lengths.tolist()):
                outputs += [tensor[index, :length] for tensor in token_tensors if tensor is not None]
                outputs += [getattr(output, name)[index] for name in row_names if hasattr(output, name)]
        return outputs

    @cached_property
    def _replica(self) -> Any:
        """A copy that shares only the weights, because some modules mutate their state in `forward`."""
        return copy.deepcopy(self.model, {id(weights): weights for weights in self.model.parameters()})

    def run_batches(
        self, batches: Iterable[TokenBatch], read_output: Callable[[Any, TokenBatch, Any], Any], **options: Any
    ) -> Iterator[tuple[TokenBatch, Array]]:
        """Yield each of `batches` with the tensor `read_output(model, batch, output)`, as a float32 array."""

        def run_batch(acquire_model: ModelAcquirer, batch: TokenBatch) -> tuple[TokenBatch, Any]:
            with acquire_model() as model, layouts.prepare_inputs(model, batch, self.device) as inputs:
                output = layouts.unpack_output(model(**inputs, **options), batch, self.device)
                return batch, read_output(model, batch, output).float()

        return self.map_batches(run_batch, batches)

    def map_batches[T](
        self, run_batch: Callable[[ModelAcquirer, TokenBatch], tuple[T, Any]], batches: Iterable[TokenBatch]
    ) -> Iterator[tuple[T, Array]]:
        """Yield `run_batch(acquire_model, batch)` from worker threads. `acquire_model()` reserves an idle model."""
        # On a CPU, two batches on half the cores each are faster than one batch on all cores, which synchronize often.
        # A model with a `hash_seed` seeds torch's global generator, so two replicas cannot run concurrently.
        thread_count, has_hash_seed = torch.get_num_threads(), hasattr(self.model.config, "hash_seed")
        uses_replica = self.device.type == "cpu" and thread_count % 2 == 0 and not has_hash_seed
        models = [self.model, self._replica] if uses_replica else [self.model]
        idle_models: SimpleQueue[Any] = SimpleQueue()
        for model in models:
            idle_models.put(model)

        @contextmanager
        def acquire_model() -> Iterator[Any]:
            if torch.get_num_threads() != thread_count // len(models):
                torch.set_num_threads(thread_count // len(models))
            model = idle_models.get()
            try:
                with torch.inference_mode():
                    yield model
            finally:
                idle_models.put(model)

        restore_threads = partial(torch.set_num_threads, thread_count)
        return copy_to_host(map_in_threads(partial(run_batch, acquire_model), batches, len(models), restore_threads))
