"""Makes a long-context model's output independent of earlier inputs. Detection is by config key."""

import logging
from typing import Any

import torch

_MIN_WINDOW_TOKENS = 8


def patch_long_context_model(model: Any) -> None:
    config = model.config
    if any(hasattr(config, name) for name in ("attention_window", "num_random_blocks", "hash_seed")):
        logging.getLogger(type(model).__module__).setLevel(logging.ERROR)  # the model logs padding for every length
    if hasattr(config, "attention_window") and hasattr(config, "sep_token_id"):
        model.base_model.register_forward_pre_hook(_LongformerWindowHook(config.attention_window), with_kwargs=True)
    if getattr(config, "attention_type", None) == "block_sparse":
        for module in model.modules():
            if hasattr(module, "set_attention_type") and hasattr(module, "_pad_to_block_size"):
                module.register_forward_pre_hook(_set_attention_type, with_kwargs=True)
    for module in model.modules():
        if hasattr(module, "hash_seed"):  # without a seed, Reformer samples new hashes in every call
            module.hash_seed = module.hash_seed or 0
            if module.num_buckets is None:  # the first long input would determine `num_buckets`
                module._set_num_buckets(max(module.max_position_embeddings, module.chunk_length))


def _get_input_ids(arguments: Any, keywords: dict[str, Any]) -> Any:
    return arguments[0] if arguments else keywords["input_ids"]


def _set_attention_type(model: Any, arguments: Any, keywords: dict[str, Any]) -> None:
    """Set the attention type per input: BigBird switches to full attention for a short input, but never back."""
    min_sparse_length = (5 + 2 * model.config.num_random_blocks) * model.config.block_size + 1
    is_sparse = _get_input_ids(arguments, keywords).shape[1] >= min_sparse_length
    model.set_attention_type("block_sparse" if is_sparse else "original_full")


class _LongformerWindowHook:
    """Sets global attention on Longformer's first token, as in training, unless a task head has set that mask.

    Longformer pads every input to a multiple of its window, usually 512 tokens. All windows that span the entire
    input produce the same output, so a short input uses a narrow window.
    """

    def __init__(self, widths: list[int]) -> None:
        self._widths = list(widths)

    def __call__(self, model: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        input_ids = _get_input_ids(arguments, keywords)
        min_width = max(2 * input_ids.shape[1], _MIN_WINDOW_TOKENS)
        is_short = min_width < min(self._widths)
        model.config.attention_window = [min_width] * len(self._widths) if is_short else self._widths
        for layer, width in zip(model.encoder.layer, model.config.attention_window, strict=True):
            layer.attention.self.one_sided_attn_window_size = width // 2
        if keywords.get("global_attention_mask") is None:
            keywords["global_attention_mask"] = torch.zeros_like(input_ids)
            keywords["global_attention_mask"][:, 0] = 1
        return arguments, keywords
