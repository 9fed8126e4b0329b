"""Matrix multiplication through oneDNN, where that is faster. Importing this module takes seconds."""

import os
from functools import cache, partial
from timeit import timeit
from typing import Any

import numpy as np
import torch

_MIN_SPEEDUP = 1.3  # far from both 1 and 2, the usual ratios, so that timing noise does not change the selection


def select_onednn(weights: Any) -> bool:
    """Return whether products with `weights` use oneDNN."""
    return (weights.device.type, weights.dtype) == ("cpu", torch.float32) and _is_onednn_faster()


@cache
def _is_onednn_faster() -> bool:
    """Time both products. On some processors with AVX-512, only oneDNN uses those instructions."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    _limit_kernel_caches()
    inputs, weights = torch.ones(256, 512), torch.ones(512, 512)
    products = [partial(multiply, inputs, weights) for multiply in (torch.nn.functional.linear, _multiply_with_onednn)]
    try:
        if not torch.equal(*(multiply() for multiply in products)):
            return False
    except (AttributeError, RuntimeError, TypeError):  # the operator is private, so torch may remove or change it
        return False
    seconds = np.array([[timeit(multiply, number=1) for multiply in products] for _ in range(20)])
    stock_seconds, onednn_seconds = seconds.min(axis=0)
    return bool(stock_seconds > _MIN_SPEEDUP * onednn_seconds)


def _limit_kernel_caches() -> None:
    # The default of 1,024 shapes uses 100 MB or more, and few shapes recur. Each cache reads its limit on first use.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")


def apply_linear(inputs: Any, weights: Any, bias: Any = None) -> Any:
    """Compute `torch.nn.functional.linear`, with oneDNN if `select_onednn` accepts `weights`."""
    if not select_onednn(weights) or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(inputs, weights, bias)
    needs_gradient = torch.is_grad_enabled() and weights.requires_grad
    return (_OneDnnLinear.apply if needs_gradient else _multiply_with_onednn)(inputs, weights, bias)


def _multiply_with_onednn(inputs: Any, weights: Any, bias: Any = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weights, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Any, weights: Any, bias: Any) -> Any:
        context.save_for_backward(inputs, weights)
        return _multiply_with_onednn(inputs, weights, bias)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, Any, Any]:
        inputs, weights = context.saved_tensors
        flat_gradient = gradient.reshape(-1, gradient.shape[-1])
        return (
            _multiply_with_onednn(gradient, weights.T),
            _multiply_with_onednn(flat_gradient.T, inputs.reshape(-1, inputs.shape[-1]).contiguous().T),
            flat_gradient.sum(dim=0) if context.needs_input_grad[2] else None,
        )
