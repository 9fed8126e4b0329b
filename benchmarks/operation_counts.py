"""Counts a workload's useful matrix operations from its tokens, independently of any implementation.

A multiply-add is two operations. The count includes attention, and excludes padding and every repeated computation.
"""

from collections.abc import Iterable, Sequence

import torch
import transformers

from evalharness.common.arrays import count_common_prefix


def _count_layer_operations(source: str, token_count: int, attention_pair_count: int) -> int:
    config = transformers.AutoConfig.from_pretrained(source)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    layers = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    weight_count = sum(weights.numel() for weights in layers.parameters() if weights.ndim == 2)
    return 2 * weight_count * token_count + 4 * len(layers) * config.hidden_size * attention_pair_count


def count_encoder_operations(source: str, sequences: Sequence[Sequence[int]]) -> int:
    """Count one forward pass of the encoder `source` over each of `sequences`."""
    lengths = list(map(len, sequences))
    return _count_layer_operations(source, sum(lengths), sum(length**2 for length in lengths))


def count_decoder_operations(source: str, sequences: Iterable[list[int]], prediction_count: int) -> int:
    """Count each distinct prefix of `sequences` once, and the output layer at `prediction_count` positions."""
    positions, previous_sequence = [], []
    for sequence in sorted(sequences):
        positions += range(count_common_prefix(previous_sequence, sequence) + 1, len(sequence) + 1)
        previous_sequence = sequence
    config = transformers.AutoConfig.from_pretrained(source)
    output_operation_count = 2 * config.hidden_size * config.vocab_size * prediction_count
    return _count_layer_operations(source, len(positions), sum(positions)) + output_operation_count
