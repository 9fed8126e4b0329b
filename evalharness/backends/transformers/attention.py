"""Replaces a model's attention for one forward pass, through transformers' `AttentionInterface`.

The model's code runs unmodified. Where it would build a mask over the entire row, it gets a `MaskRule`, which an
`AttentionPlan` evaluates at the tokens' positions in their inputs. Sliding and chunked windows therefore still apply.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import torch
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from evalharness.backends import devices

_PLANNED_ATTENTION, _MASKED_ATTENTION = "evalharness_planned", "evalharness_masked"
_SUPPORTED_TENSOR_OPTIONS = {"position_ids", "token_type_ids", "s_aux"}  # two unused inputs, and the sinks


class MaskRule:
    """The model's predicate for which positions a query attends to."""

    def __init__(self, mask_function: Callable[..., Any], **options: Any) -> None:
        self._mask_function = mask_function
        self.is_causal = mask_function is masking_utils.causal_mask_function
        self.is_full = mask_function is masking_utils.bidirectional_mask_function

    def build_mask(self, query_positions: Any, key_positions: Any, is_visible: Any, dtype: torch.dtype) -> Any:
        """Return an additive mask of shape (rows, 1, queries, keys), for positions of shape (rows, tokens)."""
        zero = query_positions.new_zeros(())[None]
        is_allowed = self._mask_function(zero, zero, query_positions[:, :, None], key_positions[:, None, :])
        is_masked = ~(is_allowed & is_visible).expand(-1, -1, key_positions.shape[1])[:, None]
        return is_masked.to(dtype) * torch.finfo(dtype).min


class AttentionKernel(NamedTuple):
    """One layer's attention function, for tensors of shape (rows, heads, tokens, dim)."""

    module: Any
    options: dict[str, Any]
    is_sdpa: bool  # otherwise, the model's eager function adds sinks or a logit cap

    def get_scale(self, query: Any) -> float:
        return self.options.get("scaling") or query.shape[-1] ** -0.5

    def compute_output(self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool = False) -> Any:
        """Return the attention output, of shape (rows, tokens, heads, dim). `is_causal` requires `is_sdpa`."""
        if not self.is_sdpa:
            eager_function = sys.modules[type(self.module).__module__].eager_attention_forward
            return eager_function(self.module, query, key, value, mask, **self.options)[0]
        output_shape, group_size = (*query.shape[:3], -1), query.shape[1] // key.shape[1]
        if mask is not None and group_size > 1:  # CUDA's masked kernel has no grouped-query mode
            query, mask = query.reshape(*key.shape[:2], -1, query.shape[3]), mask.repeat(1, 1, group_size, 1)
        options = {"scale": self.get_scale(query), "enable_gqa": query.shape[1] > key.shape[1]}
        output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, 0, is_causal, **options)
        return output.reshape(output_shape).transpose(1, 2)


class AttentionPlan(Protocol):
    def compute_attention(self, kernel: AttentionKernel, query: Any, key: Any, value: Any, rule: MaskRule) -> Any:
        """Return the output of the next attention layer, of shape (rows, tokens, heads, dim)."""


_active_plan: ContextVar[tuple[AttentionPlan, bool]] = ContextVar("attention_plan")
_model_locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@contextmanager
def use_attention_plan(model: Any, plan: AttentionPlan) -> Iterator[None]:
    with lock_model(model), ExitStack() as stack:
        stack.callback(_active_plan.reset, _active_plan.set((plan, uses_sdpa(model))))
        stack.enter_context(_use_implementation(model, _PLANNED_ATTENTION))
        yield


@contextmanager
def skip_padding_checks(model: Any) -> Iterator[None]:
    """Stop transformers from testing whether a mask has padding, which makes the host wait for the device."""
    with lock_model(model):
        can_skip = devices.is_accelerator(model.device) and uses_sdpa(model) and model.is_backend_compatible()
        with _use_implementation(model, _MASKED_ATTENTION) if can_skip else nullcontext():
            yield


def lock_model(model: Any) -> AbstractContextManager[Any]:
    """Exclude other threads from `model` while its attention or its hooks are replaced."""
    return _model_locks.setdefault(model, threading.RLock())


def uses_sdpa(model: Any) -> bool:
    return model.config.get_text_config()._attn_implementation == "sdpa"


@contextmanager
def _use_implementation(model: Any, name: str) -> Iterator[None]:
    # `set_attn_implementation` visits every module, which takes as long as a small forward pass.
    config = model.config.get_text_config()
    previous_name, config._attn_implementation = config._attn_implementation, {"": name}
    try:
        yield
    finally:
        config._attn_implementation = {"": previous_name}


def _compute_planned_attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
) -> Any:
    plan, is_sdpa = _active_plan.get()
    # A per-token option, such as a bias or a sparse index, may matter only above the lengths in verification.
    if names := {name for name, option in options.items() if torch.is_tensor(option)} - _SUPPORTED_TENSOR_OPTIONS:
        raise NotImplementedError(f"packed attention does not support {', '.join(names)}")
    return plan.compute_attention(
        AttentionKernel(module, options, is_sdpa), query, key, value, attention_mask
    ).contiguous(), None


def _build_padding_mask(**options: Any) -> Any:
    return masking_utils.sdpa_mask(**options | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False})


AttentionInterface.register(_PLANNED_ATTENTION, _compute_planned_attention)
AttentionMaskInterface.register(_PLANNED_ATTENTION, MaskRule)
AttentionInterface.register(_MASKED_ATTENTION, AttentionInterface()["sdpa"])
AttentionMaskInterface.register(_MASKED_ATTENTION, _build_padding_mask)
