"""Converts a batch to a model's inputs in each layout, and the model's outputs back to padded rows."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.attention import skip_padding_checks, use_attention_plan
from evalharness.backends.transformers.batching import Layout
from evalharness.backends.transformers.packed_attention import PackedAttention
from evalharness.backends.transformers.token_batches import TokenBatch
from evalharness.common.arrays import Array

TOKEN_OUTPUTS = ("last_hidden_state", "hidden_states", "start_logits", "end_logits")  # one value per token
_MAX_CUSTOM_CODE_LENGTH = 512  # custom code may rescale positions for a long row


@contextmanager
def prepare_inputs(model: Any, batch: TokenBatch, device: Any) -> Iterator[dict[str, Any]]:
    """Yield the keyword arguments of `model` for `batch`. The forward pass must run inside this context."""
    token_mask, columns = batch.token_mask, batch.columns
    with ExitStack() as stack:
        if batch.layout is Layout.PACKED:
            # Each token is one row, because some models reject a row that is longer than their position table.
            columns = columns | {"position_ids": _build_position_ids(model, batch)}
            columns = {name: values[token_mask][:, None] for name, values in columns.items()}
            token_mask = np.ones_like(columns["input_ids"])  # or transformers searches `position_ids` for boundaries
            stack.enter_context(use_attention_plan(model, PackedAttention(batch.lengths, device)))
            if pooler := getattr(model, "pooler", None):  # its output is unused, and it would run on every token
                stack.enter_context(pooler.register_forward_pre_hook(lambda module, inputs: (inputs[0][:1],)))
        else:
            stack.enter_context(skip_padding_checks(model))
        if has_parameter(model, "attention_mask"):
            columns = columns | {"attention_mask": token_mask.astype(np.int64)}
        yield {name: copy_to_device(values, device) for name, values in columns.items()}


def _build_position_ids(model: Any, batch: TokenBatch) -> Array:
    if (padding_index := get_position_padding_index(model)) is None:
        return np.tile(np.arange(batch.width), (len(batch.lengths), 1))
    is_counted = batch.columns["input_ids"] != padding_index  # RoBERTa also skips "<pad>" in a text
    return is_counted.cumsum(axis=1) * is_counted + padding_index


def unpack_output(output: Any, batch: TokenBatch, device: Any) -> Any:
    """Return `output` with one row per input of `batch`. The values at padded positions are arbitrary."""
    if batch.layout is not Layout.PACKED:
        return output
    token_indices = copy_to_device(batch.token_mask.cumsum() - 1, device)

    def unpack_rows(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(unpack_rows, value))
        return value[:, 0].index_select(0, token_indices.to(value.device)).unflatten(0, (-1, batch.width))

    return SimpleNamespace(**{name: unpack_rows(output[name]) for name in TOKEN_OUTPUTS if name in output})


def supports_packing(model: Any) -> bool:
    """Return whether `model` may accept packed rows. Verification decides whether it does."""
    config = model.config.get_text_config()
    # Llama 4 scales queries by their index in the row, but only above a length that verification does not reach.
    is_excluded = getattr(config, "attn_temperature_tuning", False) or has_custom_code(model)
    return has_parameter(model, "position_ids") and not is_excluded


def get_max_layout_length(model: Any) -> float:
    """Return the length above which padding, packing or a KV cache may change an output, as verification is shorter."""
    config = model.config.get_text_config()
    if getattr(config, "attention_type", None) == "block_sparse" or hasattr(config, "hash_seed"):
        return 0  # the blocks of BigBird and the buckets of Reformer depend on the padded length
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        # Above this length, LongRoPE re-encodes every position in the batch, including those of a cached prefix.
        rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None,
        # Above these lengths, only the top-k keys are attended to, and they depend on the keys in the call.
        getattr(config, "keep_window_size", None),
        getattr(config, "index_topk", None),
        _MAX_CUSTOM_CODE_LENGTH if has_custom_code(model) else None,
    ]
    return min(filter(None, limits), default=np.inf)


def get_position_padding_index(model: Any) -> int | None:
    position_embeddings = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return getattr(position_embeddings, "padding_idx", None)


def has_custom_code(model: Any) -> bool:
    return not type(model).__module__.startswith("transformers.")


def has_parameter(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters
