"""Computes a language model's logits only at the positions that are read."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any

from evalharness.backends.devices import copy_to_device
from evalharness.backends.transformers.attention import lock_model
from evalharness.common.arrays import Array


class Pruning(IntEnum):
    """The modules that run only at the positions that are read."""

    NONE = 0
    OUTPUT_LAYER = 1
    LAST_FEED_FORWARD = 2  # and the output layer


@contextmanager
def prune_positions(
    model: Any, input_ids: Any, token_indices: Array, pruning: Pruning
) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that reads the logits at `token_indices`, in the flattened `input_ids`, from a model's output.

    The forward pass must run inside this context.
    """
    # `logits_to_keep` is absent from some models, and cannot select different positions in each row of others.
    index_tensor = copy_to_device(token_indices, input_ids.device)

    def select_tokens(module: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        states = arguments[0]
        return states.flatten(0, 1).index_select(0, index_tensor.to(states.device))[None], *arguments[1:]

    def restore_tokens(module: Any, arguments: tuple[Any, ...], output: Any) -> Any:
        states = output.new_zeros(input_ids.numel(), output.shape[-1])
        return states.index_copy_(0, index_tensor.to(output.device), output[0]).unflatten(0, input_ids.shape)

    with lock_model(model), ExitStack() as stack:
        if pruning:
            stack.enter_context(model.get_output_embeddings().register_forward_pre_hook(select_tokens))
        if pruning is Pruning.LAST_FEED_FORWARD:
            decoder = model.get_decoder()
            feed_forward = (decoder.layers if hasattr(decoder, "layers") else decoder.h)[-1].mlp
            stack.enter_context(feed_forward.register_forward_pre_hook(select_tokens))
            stack.enter_context(feed_forward.register_forward_hook(restore_tokens))
        yield lambda output: (output.logits if pruning else select_tokens(model, (output.logits,))[0])[0]
