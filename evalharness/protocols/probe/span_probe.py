"""A probe that extracts an answer from a passage."""

import copy

import numpy as np

from evalharness.common import progress
from evalharness.common.arrays import Array, to_object_array
from evalharness.common.errors import InputError
from evalharness.common.spans import MAX_ANSWER_TOKENS, find_best_span, find_overlapping_tokens
from evalharness.protocols.array_device import ArrayDevice, run_on_device, select_device
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.protocols.no_answer_threshold import apply_threshold, fit_threshold
from evalharness.protocols.probe.span_features import SpanFeaturizer, SpanInput
from evalharness.tasks.examples import Examples
from evalharness.tasks.sampling import assign_folds

_MIN_FOLD_COUNT, _TARGET_HELD_OUT_ROWS = 8, 2000  # one fold of the training rows is held out
_MAX_EPOCHS, _EARLY_STOPPING_PATIENCE = 30, 3


class SpanProbe:
    """Held-out training passages determine early stopping and the no-answer threshold."""

    def __init__(self, job: EvaluationJob, examples: Examples, provider: EmbeddingProvider) -> None:
        from evalharness.protocols.probe.span_head import SpanHead  # imports torch

        def predict_rows(row_indices: Array) -> tuple[Array, Array]:
            return self._extract_answers(examples.select_rows(row_indices), [inputs[row] for row in row_indices])

        assert examples.spans is not None
        self._featurizer = SpanFeaturizer(job.seed)
        inputs = self._featurizer.build_inputs(examples, provider, is_scored=False)
        is_held_out = (
            assign_folds(examples, max(_MIN_FOLD_COUNT, len(examples) // _TARGET_HELD_OUT_ROWS), job.seed) == 0
        )
        if job.task.unanswerable:  # only the threshold uses questions without an answer
            is_held_out |= examples.labels == 0
        pairs = zip(inputs, examples.spans[:, 0, 1:], strict=True)
        answer_tokens = [find_overlapping_tokens(span_input.offsets, *offsets) for span_input, offsets in pairs]
        training_indices = [row for row in np.flatnonzero(~is_held_out) if answer_tokens[row].size]
        tuning_indices = np.flatnonzero(is_held_out & (examples.labels > 0))
        if not (training_indices and tuning_indices.size):
            raise InputError(f"cannot train on {examples.unit_count} passage(s) that contain too few answers")
        spans = np.array([answer_tokens[row][[0, -1]] for row in training_indices])
        length_counts = np.bincount(spans[:, 1] - spans[:, 0], minlength=MAX_ANSWER_TOKENS)[:MAX_ANSWER_TOKENS] + 1
        self._length_prior = np.log(length_counts / length_counts.sum()) / 2  # halved, as the logits also model length
        training_inputs = [inputs[row] for row in training_indices]
        tuning_examples = examples.select_rows(tuning_indices)

        def train_head(device: ArrayDevice) -> None:
            self._device, self._head = device, SpanHead(training_inputs, job.seed, device.name)
            training_tensors, best_objective, stale_count = self._head.upload_inputs(training_inputs), -np.inf, 0
            with progress.track_step("  training", _MAX_EPOCHS) as advance:
                for _ in range(_MAX_EPOCHS):
                    self._head.train_epoch(training_tensors, spans)
                    answers = predict_rows(tuning_indices)[0]
                    objective = job.compute_objective(tuning_examples.targets, answers, tuning_examples.units)
                    stale_count += 1
                    if objective >= best_objective:  # on few rows the score is flat while the head still improves
                        best_objective, stale_count, best_head = objective, 0, copy.deepcopy(self._head)
                    if stale_count == _EARLY_STOPPING_PATIENCE:
                        break
                    advance(1)
            self._head = best_head

        value_count = sum(span_input.tokens.size for span_input in training_inputs)
        run_on_device(select_device(provider.engine.backend, value_count), train_head)
        self._threshold, held_out_indices = None, np.flatnonzero(is_held_out)
        if job.task.unanswerable:
            self._threshold = fit_threshold(examples.select_rows(held_out_indices), *predict_rows(held_out_indices))

    def predict(self, examples: Examples, provider: EmbeddingProvider) -> Predictions:
        inputs = self._featurizer.build_inputs(examples, provider, is_scored=True)
        answers, confidences = self._extract_answers(examples, inputs)
        return Predictions(apply_threshold(answers, confidences, self._threshold), threshold=self._threshold)

    def _extract_answers(self, examples: Examples, inputs: list[SpanInput]) -> tuple[Array, Array]:
        answers, confidences = [""] * len(inputs), np.zeros(len(inputs))
        with self._device.use_full_precision():
            row_logits = self._head.predict(inputs)
        for row, (span_input, logits) in enumerate(zip(inputs, row_logits, strict=True)):
            if len(span_input.offsets):
                start_index, end_index, confidences[row] = find_best_span(logits[0], logits[1], self._length_prior)
                start, end = span_input.offsets[start_index, 0], span_input.offsets[end_index, 1]
                answers[row] = examples.texts[1][row][start:end].strip()
        return to_object_array(answers), confidences
