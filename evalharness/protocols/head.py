"""Prediction by a fine-tuned checkpoint's task head."""

from dataclasses import replace
from typing import Any

import numpy as np

from evalharness.backends.capabilities import Classifier, HeadInfo, HeadType
from evalharness.backends.finetuning import TrainingSet
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError
from evalharness.inference.engine import InferenceEngine
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.tasks.examples import Examples

_SPAN_MARKERS = ("* ", " *"), ("[ ", " ]")  # around the first marked span, and around the second


class HeadEvaluator(Evaluator):
    """By default, predicts the head's first output for each text or pair. A kind overrides the steps that differ."""

    requires = frozenset({Classifier})
    head_type: HeadType = "regression"

    def get_unsupported_reason(self, spec: Any, engine: InferenceEngine) -> str | None:
        if reason := super().get_unsupported_reason(spec, engine):
            return reason
        head_type = engine.backend.get_head_info().type
        return None if head_type == self.head_type else f"the model's head is for {head_type.replace('_', ' ')}"

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        result = engine.compute_logits([row for rows in self.build_inputs(job.evaluation) for row in rows])
        logits = np.array([response.value for response in result.values], np.float64)
        return replace(self.decode_logits(job, logits, engine.backend.get_head_info()), stats=result.stats)

    def decode_logits(self, job: EvaluationJob, logits: Array, head: HeadInfo) -> Predictions:
        return Predictions(logits[:, 0])

    def build_inputs(self, examples: Examples) -> list[list[tuple[str, ...]]]:
        """Return the texts or pairs that are the head's input for each example."""
        rows = list(map(list, zip(*examples.texts, strict=True)))
        for texts, spans in zip(rows, () if examples.input_spans is None else examples.input_spans, strict=False):
            insertions = [
                (column, offset, marker)
                for (column, *offsets), markers in zip(spans, _SPAN_MARKERS, strict=False)
                for offset, marker in zip(offsets, markers, strict=True)
            ]
            for column, offset, marker in sorted(insertions, reverse=True):
                texts[column] = texts[column][:offset] + marker + texts[column][offset:]
        return [[tuple(texts)] for texts in rows]

    def build_training_set(self, job: EvaluationJob, examples: Examples) -> TrainingSet:
        if len(np.unique(examples.labels)) < 2:
            raise InputError(f"cannot train on {len(examples)} row(s) that all have one label")
        return TrainingSet(self.head_type, job.task.class_names, self.build_inputs(examples), examples.labels.tolist())
