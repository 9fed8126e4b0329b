"""Tokenizes a training set, and computes each head type's loss."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from evalharness.backends.capabilities import HeadType
from evalharness.backends.devices import copy_to_device
from evalharness.backends.finetuning import TrainingSet
from evalharness.backends.transformers.attention import skip_padding_checks
from evalharness.backends.transformers.batching import pad_rows
from evalharness.backends.transformers.head import build_question_pairs, get_no_answer_position
from evalharness.backends.transformers.model_runner import ModelRunner
from evalharness.backends.transformers.sliding_windows import build_windows
from evalharness.backends.transformers.token_batches import group_row_indices, tokenize_rows
from evalharness.common.arrays import Array
from evalharness.common.spans import find_overlapping_tokens


class TrainingExample(NamedTuple):
    """One example, or one window of a passage."""

    inputs: list[dict[str, Array]]  # one tokenized input per choice
    target: Any

    @property
    def length(self) -> int:
        return max(len(row["input_ids"]) for row in self.inputs)


def build_examples(runner: ModelRunner, training_set: TrainingSet) -> list[TrainingExample]:
    if training_set.head_type == "question_answering":
        return list(_iterate_window_examples(runner, training_set))
    rows = [row for example_rows in training_set.rows for row in example_rows]
    inputs: list[dict[str, Array]] = [{} for _ in rows]
    for row_indices in group_row_indices(rows):
        for name, values in tokenize_rows(runner.tokenizer, rows, row_indices, runner.max_length).items():
            for row_index, row_values in zip(row_indices, values, strict=True):
                inputs[row_index][name] = np.array(row_values or [0], np.int32)  # a model cannot run on an empty row
    input_iterator, pairs = iter(inputs), zip(training_set.rows, training_set.targets, strict=True)
    return [TrainingExample([next(input_iterator) for _ in example_rows], target) for example_rows, target in pairs]


def _iterate_window_examples(runner: ModelRunner, training_set: TrainingSet) -> Iterator[TrainingExample]:
    """Yield one example per window. A window without the entire answer has the no-answer position as its target."""
    pairs, passage_column, _ = build_question_pairs(runner, [row for [row] in training_set.rows])
    for row_index, window in chain.from_iterable(build_windows(runner, pairs, passage_column)):
        start, end = training_set.targets[row_index]
        token_indices = find_overlapping_tokens(window.offsets, start, end)
        target = (get_no_answer_position(runner.tokenizer, window.inputs["input_ids"]),) * 2
        if token_indices.size and window.offsets[0, 0] <= start and end <= window.offsets[-1, 1]:
            target = tuple(window.start + token_indices[[0, -1]])
        yield TrainingExample([{name: np.array(values, np.int32) for name, values in window.inputs.items()}], target)


def compute_total_loss(runner: ModelRunner, head_type: HeadType, examples: Sequence[TrainingExample]) -> Any:
    inputs, shifts = _pad_inputs(runner, [row for example in examples for row in example.inputs])
    with skip_padding_checks(runner.model):
        output, targets = runner.model(**inputs), [example.target for example in examples]
    if head_type != "question_answering":
        return _LOSSES[head_type](output.logits.float(), targets)
    logits = torch.stack([output.start_logits, output.end_logits], dim=2).float()
    logits = logits.masked_fill(inputs["attention_mask"][..., None] == 0, -torch.inf)
    return _compute_cross_entropy(logits, targets + shifts[:, None]) / 2


def _compute_cross_entropy(logits: Any, targets: Any) -> Any:
    return functional.cross_entropy(logits, copy_to_device(np.array(targets), logits.device), reduction="sum")


def _compute_squared_error(logits: Any, targets: Any) -> Any:
    return functional.mse_loss(
        logits[:, 0], copy_to_device(np.array(targets, np.float32), logits.device), reduction="sum"
    )


def _compute_choice_loss(logits: Any, targets: Any) -> Any:
    """Return the negative log-likelihood of selecting any correct choice."""
    choice_counts = np.array(list(map(len, targets)))
    choice_indices = pad_rows(np.split(np.arange(len(logits)), choice_counts.cumsum()[:-1]), -1)
    is_correct = pad_rows(targets).astype(bool)
    scores = logits[:, 0][copy_to_device(choice_indices, logits.device)]
    all_scores, correct_scores = (
        scores.where(copy_to_device(mask, logits.device), -torch.inf) for mask in (choice_indices >= 0, is_correct)
    )
    return (all_scores.logsumexp(1) - correct_scores.logsumexp(1)).sum()


_LOSSES = {
    "classification": _compute_cross_entropy,
    "regression": _compute_squared_error,
    "multiple_choice": _compute_choice_loss,
}


def _pad_inputs(runner: ModelRunner, rows: list[dict[str, Array]]) -> tuple[dict[str, Any], Array]:
    """Return `rows` as padded tensors, and the length of each row's left padding."""
    lengths = np.array([len(row["input_ids"]) for row in rows])
    # XLNet's heads read the last position, and its positions are relative. Left padding shifts absolute positions.
    shifts = (lengths.max() - lengths) * (getattr(runner.model.config, "summary_type", None) == "last")
    positions = np.arange(lengths.max()) - shifts[:, None]
    mask, arrays = (positions >= 0) & (positions < lengths[:, None]), {}
    for name in {name for row in rows for name in row}:
        arrays[name] = np.full(mask.shape, runner.model.config.pad_token_id if name == "input_ids" else 0)
        arrays[name][mask] = np.concatenate([row[name] for row in rows])
    arrays["attention_mask"] = mask
    return {name: copy_to_device(array.astype(np.int64), runner.device) for name, array in arrays.items()}, shifts
