"""Scores each token of a passage as the answer's start and as its end. The loss is convex in the weights."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from evalharness.backends.devices import copy_to_device, copy_to_host
from evalharness.common.arrays import Array
from evalharness.protocols.probe.span_features import SpanInput

# The `tokens`, `matches`, `word_boundaries` and `question` of a `SpanInput`.
type SpanTensors = tuple[torch.Tensor, ...]

_BATCH_SIZE = 32
_WINDOW_SIZES = (1, 2, 4, 8, 16, 32)  # tokens
_BILINEAR_LEARNING_RATE, _LINEAR_LEARNING_RATE = 0.004, 0.01  # selected on held-out training articles of SQuAD 1.1


class SpanHead:
    def __init__(self, inputs: Sequence[SpanInput], seed: int, device_name: str) -> None:
        self._rng, self._device = np.random.RandomState(seed), torch.device(device_name)
        sample_matches = (torch.from_numpy(item.matches)[None] for item in inputs[:: -(-len(inputs) // 1000)])
        sample = np.vstack([_compute_window_means(matches)[0].numpy() for matches in sample_matches])
        self._scale = copy_to_device(1 / np.maximum(sample.std(axis=0), 1e-3), self._device)
        # For the start and the end: one term each for the previous token, the token and the next token.
        shapes = (len(inputs[0].question), inputs[0].tokens.shape[1] * 6), (len(self._scale) + 2, 2)
        self.bilinear, self.linear = (self._scale.new_zeros(shape, requires_grad=True) for shape in shapes)
        groups = (self.bilinear, _BILINEAR_LEARNING_RATE), (self.linear, _LINEAR_LEARNING_RATE)
        self._optimizer = torch.optim.Adam([{"params": [weights], "lr": rate} for weights, rate in groups], fused=True)

    def upload_inputs(self, inputs: Sequence[SpanInput]) -> list[SpanTensors]:
        """Return `inputs` on the head's device. An array that several questions share is copied once."""
        rows = [(item.tokens, item.matches, item.word_boundaries, item.question) for item in inputs]
        arrays = {id(array): array for row in rows for array in row}
        tensors = {key: copy_to_device(array, self._device) for key, array in arrays.items()}
        return [tuple(tensors[id(array)] for array in row) for row in rows]

    def train_epoch(self, inputs: Sequence[SpanTensors], spans: Array) -> None:
        """Train for one epoch on `inputs`. `spans` contains the indices of each answer's first and last token."""
        batches = _batch_by_length([len(row[0]) for row in inputs] * self._rng.uniform(0.9, 1.1, len(inputs)))
        for row_indices in map(batches.__getitem__, self._rng.permutation(len(batches))):
            logits = self._compute_logits([inputs[row] for row in row_indices])
            self._optimizer.zero_grad()
            functional.cross_entropy(logits, copy_to_device(spans[row_indices], self._device)).backward()
            self._optimizer.step()

    @torch.no_grad()
    def predict(self, inputs: Sequence[SpanInput]) -> list[Array]:
        """Return (2, tokens) logits for each of `inputs`. The logits are not normalised, so all can be low."""
        batches = (
            (row_indices, self._compute_logits(self.upload_inputs([inputs[row] for row in row_indices])))
            for row_indices in _batch_by_length(np.array([len(item.tokens) for item in inputs]))
        )
        outputs = {}
        for row_indices, batch_logits in copy_to_host(batches):
            for row, logits in zip(row_indices, batch_logits, strict=True):
                outputs[row] = logits[: len(inputs[row].tokens)].T
        return [outputs[row] for row in range(len(inputs))]

    def _compute_logits(self, inputs: list[SpanTensors]) -> torch.Tensor:
        *sequences, questions = map(list, zip(*inputs, strict=True))
        tokens, matches, boundaries = (pad_sequence(tensors, batch_first=True) for tensors in sequences)
        weights = (torch.stack(questions) @ self.bilinear).view(len(inputs), -1, 6)
        terms = functional.pad(tokens @ weights, (0, 0, 1, 1))
        features = torch.cat([_compute_window_means(matches) * self._scale, 3 * boundaries.float()], dim=2)
        logits = terms[:, :-2, 0:2] + terms[:, 1:-1, 2:4] + terms[:, 2:, 4:6] + features @ self.linear
        lengths = copy_to_device(np.array([[len(row[0])] for row in inputs]), self._device)
        return logits.masked_fill((torch.arange(tokens.shape[1], device=self._device) >= lengths)[..., None], -1e9)


def _batch_by_length(lengths: Array) -> list[Array]:
    return np.array_split(np.argsort(lengths, kind="stable"), -(-len(lengths) // _BATCH_SIZE))


def _compute_window_means(matches: torch.Tensor) -> torch.Tensor:
    """Append to (rows, tokens, 3) `matches` their means over each window size, to the left and to the right."""
    token_count, padding = matches.shape[1], max(_WINDOW_SIZES)
    matches = matches.transpose(1, 2)  # torch is faster along a long last axis
    cumulative_sums = functional.pad(matches, (padding + 1, padding)).cumsum(dim=2)

    def get_prefix_sums(offset: int) -> torch.Tensor:
        return cumulative_sums.narrow(2, padding + 1 + offset, token_count)

    left_means = [(get_prefix_sums(-1) - get_prefix_sums(-1 - width)) / width for width in _WINDOW_SIZES]
    right_means = [(get_prefix_sums(width) - get_prefix_sums(0)) / width for width in _WINDOW_SIZES]
    return torch.cat([matches, *left_means, *right_means], dim=1).transpose(1, 2)
