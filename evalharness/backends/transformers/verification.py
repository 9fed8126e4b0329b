"""Selects the fastest way to run a model that reproduces its plain forward pass on a few short inputs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from evalharness.backends.transformers.batching import BatchLimits, Layout
from evalharness.backends.transformers.prompt_tokenization import TokenizedPrompt
from evalharness.common import progress
from evalharness.common.errors import InputError, format_error

# With `SAMPLE_LIMITS`, these prompts branch, span two packed passes, and share a padded batch.
SAMPLE_PROMPTS = [
    TokenizedPrompt([*range(40, 48), 50, 51, 52], [[70, 71, 72]]),
    TokenizedPrompt([*range(40, 48), 50, 53, 54, 55], [[74, 75]]),
    TokenizedPrompt([*range(40, 48), 56], [[76, 77]]),
]
SAMPLE_LIMITS = {
    layout: BatchLimits(12 if layout is Layout.PACKED else 100, call_tokens=100, max_cache_tokens=100)
    for layout in Layout
}

_RELATIVE_TOLERANCE = 1e-4  # of a tensor's largest value
_HALF_DTYPES = (torch.float16, torch.bfloat16)


def select_verified[T](model: Any, candidates: Sequence[T], compute_outputs: Callable[[T], list[Any]]) -> T:
    """Return the first of `candidates` whose tensors match those of the last, which is the plain forward pass."""
    # Rounding in half precision would hide a wrong mask or position.
    with torch.inference_mode(), _Float32Activations() if model.dtype in _HALF_DTYPES else nullcontext():
        try:
            expected_outputs = compute_outputs(candidates[-1])
        except InputError:
            raise
        except Exception as error:
            progress.log_message(f"Batching is limited, because it could not be verified: {format_error(error)}")
            return candidates[-1]
        for candidate in candidates[:-1]:
            with suppress(Exception):  # a model can reject a layout with any error
                if all(is_close(*pair) for pair in zip(compute_outputs(candidate), expected_outputs, strict=True)):
                    return candidate
    return candidates[-1]


def is_close(actual: Any, expected: Any) -> bool:
    tolerance = _RELATIVE_TOLERANCE * expected.nan_to_num(neginf=0).abs().max().item()
    return actual.shape == expected.shape and torch.allclose(actual, expected, rtol=0, atol=tolerance)


class _Float32Activations(TorchFunctionMode):
    """Runs a half-precision model in float32. Each weight is converted only for the operation that reads it."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        has_activation = any(
            getattr(value, "dtype", None) == torch.float32 for value in (*arguments, *keywords.values())
        )

        def convert_value(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in _HALF_DTYPES:
                return torch.float32
            is_half = isinstance(value, torch.Tensor) and value.dtype in _HALF_DTYPES
            return value.float() if is_half and has_activation else value

        output = function(
            *map(convert_value, arguments), **{name: convert_value(value) for name, value in keywords.items()}
        )
        return output.float() if function is torch.nn.functional.embedding else output
