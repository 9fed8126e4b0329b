"""ELMo's forward pass: a character CNN for each word, then a stack of LSTMs in each direction."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from evalharness.backends.devices import copy_to_device, copy_to_host
from evalharness.backends.elmo.config import ElmoConfig
from evalharness.backends.onednn import apply_linear
from evalharness.common.arrays import Array, find_distinct
from evalharness.common.errors import InputError

type State = dict[tuple[int, int], tuple[Tensor, Tensor]]  # hidden and cell states, by direction and layer

_BOUNDARY_IDS = {"<S>": [256], "</S>": [257]}
_WORD_START_ID, _WORD_END_ID, _PADDING_ID = 258, 259, 260
_CNN_BATCH_SIZE = 256  # words
_MAX_BATCH_WORDS = 16_384
_WARM_UP_SENTENCES = (
    "The council met on Tuesday to discuss the plans for a new bridge , which would cost about $ 40 million .",
    "Officials said that the work could begin next year , but some residents were not convinced .",
    "It was the third time this month that the weather had closed the road into the town .",
    "She told reporters that the company expected its sales to rise in the second half of the year .",
)


def _validate_weights(config: ElmoConfig, file: Any) -> None:
    """Raise `InputError` if `config` is for another model size, which would silently skip weights in `file`."""
    filters = [file[f"CNN/W_cnn_{index}"].shape[1::2] for index in range(len(file["CNN"]) // 2)]
    actual = filters, sum(name.startswith("CNN_high_") for name in file), len(file["RNN_0/RNN/MultiRNNCell"])
    if actual != (expected := (config.char_cnn.filters, config.char_cnn.n_highway, config.lstm.n_layers)):
        raise InputError(f"filters, n_highway and n_layers are {actual}, but the options file has {expected}")


def _apply_linear(inputs: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply in the dtype of `weights`. All else is in float32, because rounding errors accumulate in a cell."""
    outputs: Tensor = apply_linear(inputs.to(weights.dtype), weights, bias)
    return outputs.float()


class Elmo:
    def __init__(self, config: ElmoConfig, weights_path: Path, device: str, dtype: str) -> None:
        self._cnn, self._lstm, self._device = config.char_cnn, config.lstm, torch.device(device)
        with h5py.File(weights_path, "r") as file:

            def read_tensor(name: str) -> Tensor:
                return torch.tensor(file[name][()], dtype=getattr(torch, dtype), device=device)

            def read_linear(group: str, name: str) -> tuple[Tensor, Tensor]:
                return read_tensor(f"{group}/W_{name}").flatten(0, -2).T.contiguous(), read_tensor(f"{group}/b_{name}")

            def read_cell(direction: int, layer: int) -> tuple[Tensor, Tensor, Tensor]:
                prefix = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
                bias = read_tensor(f"{prefix}/B")
                bias.view(4, -1)[2] += 1  # TensorFlow adds the forget gate's bias at run time
                return read_tensor(f"{prefix}/W_0").T.contiguous(), bias, read_tensor(f"{prefix}/W_P_0").T.contiguous()

            _validate_weights(config, file)
            self._embeddings, self._projection = read_tensor("char_embed"), read_linear("CNN_proj", "proj")
            self._filters = [read_linear("CNN", f"cnn_{index}") for index in range(len(self._cnn.filters))]
            groups = [f"CNN_high_{index}" for index in range(self._cnn.n_highway)]
            self._highways = [(read_linear(group, "transform"), read_linear(group, "carry")) for group in groups]
            self._cells = {key: read_cell(*key) for key in np.ndindex(2, self._lstm.n_layers)}

    @cached_property
    def warm_state(self) -> State:
        """The published models were trained with carried-over state, and perform poorly from a zero state."""
        state: State = {}
        for sentence in _WARM_UP_SENTENCES:
            _, state = self.forward([self.embed_words(["<S>", *sentence.split(), "</S>"])], state)
        return state

    def run_batches(
        self, sentences: Sequence[Sequence[str]], is_warm: bool, batch_size: int
    ) -> Iterator[tuple[list[int], list[Array]]]:
        """Yield indices of `sentences`, and their (layers, words, dim) outputs. The initial state is shared."""
        for indices, outputs in copy_to_host(self._compute_batches(sentences, is_warm, batch_size)):
            end_offsets = np.cumsum([len(sentences[index]) + 2 for index in indices])
            yield indices, [layers[:, 1:-1] for layers in np.split(outputs, end_offsets[:-1], axis=1)]

    def _compute_batches(
        self, sentences: Sequence[Sequence[str]], is_warm: bool, batch_size: int
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yield indices of `sentences`, and their concatenated outputs on the device, with the boundary tokens."""
        words, word_ids = find_distinct([word for sentence in sentences for word in ("<S>", *sentence, "</S>")])
        ids_by_sentence = np.split(word_ids, np.cumsum([len(sentence) + 2 for sentence in sentences]))
        word_vectors = torch.empty((len(words), len(self._projection[1])), device=self._device)
        is_embedded, state = np.zeros(len(words), bool), self.warm_state if is_warm else {}
        pending_indices = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        while pending_indices:
            max_sentence_count = min(batch_size, _MAX_BATCH_WORDS // len(ids_by_sentence[pending_indices[-1]]) or 1)
            indices = [pending_indices.pop() for _ in range(min(max_sentence_count, len(pending_indices)))]
            batch_ids = np.concatenate([ids_by_sentence[index] for index in indices])
            if (new_ids := np.unique(batch_ids[~is_embedded[batch_ids]])).size:
                new_vectors = self.embed_words([words[word_id] for word_id in new_ids])
                word_vectors[copy_to_device(new_ids, self._device)], is_embedded[new_ids] = new_vectors, True
            lengths = [len(ids_by_sentence[index]) for index in indices]
            yield indices, self._run_layers(word_vectors[copy_to_device(batch_ids, self._device)], lengths, state)[0]

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return torch.cat([self._run_cnn(batch) for batch in batched(words, _CNN_BATCH_SIZE)])

    def _run_cnn(self, words: Sequence[str]) -> Tensor:
        max_length, kernel_sizes = self._cnn.max_characters_per_token, [size for size, _ in self._cnn.filters]
        byte_ids = (_BOUNDARY_IDS.get(word) or word.encode(errors="ignore")[: max_length - 2] for word in words)
        char_ids = [[_WORD_START_ID, *ids, _WORD_END_ID] for ids in byte_ids]
        length = min(max(map(len, char_ids)) + max(kernel_sizes), max_length)  # more padding cannot change a maximum
        padded_ids = np.array([ids + [_PADDING_ID] * (length - len(ids)) for ids in char_ids])
        char_vectors, pooled_features = self._embeddings[copy_to_device(padded_ids, self._device)], []
        for kernel_size, kernel in zip(kernel_sizes, self._filters, strict=True):
            windows = char_vectors.unfold(1, kernel_size, 1).transpose(2, 3).flatten(2)
            pooled_features.append(_apply_linear(windows, *kernel).amax(dim=1))
        features = {"relu": torch.relu, "tanh": torch.tanh}[self._cnn.activation](torch.cat(pooled_features, dim=1))
        for transform, gate in self._highways:
            features = features.lerp(
                _apply_linear(features, *transform).relu(), _apply_linear(features, *gate).sigmoid()
            )
        return _apply_linear(features, *self._projection)

    def forward(self, sentences: Sequence[Tensor], state: State) -> tuple[list[Tensor], State]:
        """Return the (layers, words, dim) outputs and final state of `sentences`: word vectors, the longest first."""
        lengths = [len(sentence) for sentence in sentences]
        outputs, final_state = self._run_layers(torch.cat(list(sentences)), lengths, state)
        return list(outputs.split(lengths, dim=1)), final_state

    def _run_layers(self, word_vectors: Tensor, lengths: list[int], state: State) -> tuple[Tensor, State]:
        start_offsets = np.cumsum([0, *lengths[:-1]])
        # Time-major order: each step has one word of every sentence that has not ended.
        steps, indices = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        step_orders = start_offsets[indices] + steps, start_offsets[indices] + np.array(lengths)[indices] - 1 - steps
        outputs = word_vectors.new_empty((self._lstm.n_layers + 1, len(word_vectors), 2, word_vectors.shape[1]))
        step_sizes, final_state = np.bincount(steps).tolist(), {}
        for direction, order in enumerate(copy_to_device(np.stack(step_orders), self._device)):
            outputs[0, :, direction], inputs = word_vectors, word_vectors[order]
            for layer in range(self._lstm.n_layers):
                key = direction, layer
                hidden, final_state[key] = self._run_lstm(key, inputs.split(step_sizes), state)
                inputs = hidden + inputs if layer and self._lstm.use_skip_connections else hidden
                outputs[layer + 1, order, direction] = inputs
        return outputs.flatten(2), final_state

    def _run_lstm(self, key: tuple[int, int], steps: Sequence[Tensor], state: State) -> tuple[Tensor, Any]:
        weights, bias, projection = self._cells[key]
        initial_state = state[key] if state else [steps[0].new_zeros((1, dim)) for dim in projection.shape]
        hidden, cell = (tensor.expand(len(steps[0]), -1).clone() for tensor in initial_state)
        cell_clip, hidden_clip = self._lstm.cell_clip or np.inf, self._lstm.proj_clip or np.inf
        outputs = []
        for inputs in steps:
            active_hidden, active_cell = hidden[: len(inputs)], cell[: len(inputs)]
            gates = _apply_linear(torch.cat([inputs, active_hidden], dim=1), weights, bias)
            input_gate, candidate, forget_gate, output_gate = gates.chunk(4, 1)
            active_cell.mul_(forget_gate.sigmoid_()).addcmul_(input_gate.sigmoid_(), candidate.tanh_())
            cell_output = active_cell.clamp_(-cell_clip, cell_clip).tanh().mul_(output_gate.sigmoid_())
            outputs.append(_apply_linear(cell_output, projection).clamp_(-hidden_clip, hidden_clip))
            active_hidden.copy_(outputs[-1])
        return torch.cat(outputs), (hidden, cell)
