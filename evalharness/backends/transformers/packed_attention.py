"""Attention within each input of a packed batch, which has one row per token."""

from functools import cache
from typing import Any

import numpy as np
import torch

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.attention import AttentionKernel, MaskRule
from evalharness.common.arrays import Array

_VARLEN_TOLERANCE = 0.05  # the outputs have unit scale, and bfloat16 has eight significant bits


class PackedAttention:
    def __init__(self, lengths: Array, device: torch.device) -> None:
        """`lengths` is in descending order."""
        widths, row_counts = np.unique(lengths, return_counts=True)
        self._shapes = list(zip(row_counts[::-1].tolist(), widths[::-1].tolist(), strict=True))
        self._cumulative_lengths = copy_to_device(np.append(0, lengths.cumsum()).astype(np.int32), device)

    def compute_attention(self, kernel: AttentionKernel, query: Any, key: Any, value: Any, rule: MaskRule) -> Any:
        needs_mask = not (rule.is_full or (rule.is_causal and kernel.is_sdpa))
        tensors = [tensor.squeeze(2) for tensor in (query, key, value)]
        has_varlen_shape = kernel.is_sdpa and not needs_mask and key.shape == value.shape
        if has_varlen_shape and supports_varlen(query.device, query.dtype, query.shape[-1]):
            cumulative_lengths, max_length = self._cumulative_lengths.to(query.device), self._shapes[0][1]
            return _apply_varlen(tensors, cumulative_lengths, max_length, rule.is_causal, kernel.get_scale(query))[
                :, None
            ]
        outputs, start = [], 0
        for row_count, width in self._shapes:  # inputs of equal length are a view of the batch, and need no mask
            end, mask = start + row_count * width, None
            if needs_mask:
                positions = torch.arange(width, device=query.device)[None]
                mask = rule.build_mask(positions, positions, True, query.dtype)
            rows = (tensor[start:end].unflatten(0, (row_count, width)).transpose(1, 2) for tensor in tensors)
            outputs.append(kernel.compute_output(*rows, mask, rule.is_causal and not needs_mask).flatten(0, 1))  # type: ignore[call-arg]
            start = end
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0])[:, None]


def _apply_varlen(tensors: list[Any], cumulative_lengths: Any, max_length: int, is_causal: bool, scale: float) -> Any:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = tensors
    if (group_size := query.shape[1] // key.shape[1]) > 1:  # `enable_gqa` is absent from some releases of torch
        key, value = key.repeat_interleave(group_size, 1), value.repeat_interleave(group_size, 1)
    arguments = query, key, value, cumulative_lengths, cumulative_lengths, max_length, max_length
    return varlen_attn(*arguments, scale=scale, window_size=(-1, 0 if is_causal else -1))


@cache
def supports_varlen(device: torch.device, dtype: torch.dtype, head_size: int = 64) -> bool:
    """Return whether `varlen_attn` runs for `device`, `dtype` and `head_size`, and matches the reference kernel."""
    if device.type != "cuda" or dtype == torch.float32:
        return False
    tensors = torch.from_numpy(np.random.default_rng(0).standard_normal((3, 10, 2, head_size))).to(device, dtype)
    query, key, value = tensors.float().unflatten(1, (2, 5)).transpose(2, 3)
    cumulative_lengths = copy_to_device(np.array([0, 5, 10], np.int32), device)
    for is_causal in (False, True):
        expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=is_causal, scale=0.2)
        try:
            actual = _apply_varlen(list(tensors), cumulative_lengths, 5, is_causal, 0.2)
        except Exception:  # the kernel depends on the GPU, the head size and the release of torch
            return False
        if not (actual - expected.transpose(1, 2).flatten(0, 1)).abs().max() <= _VARLEN_TOLERANCE:
            return False
    return True
