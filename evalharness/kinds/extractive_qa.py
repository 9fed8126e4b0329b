"""A span of a passage that answers a question."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from evalharness.backends.capabilities import Prompt
from evalharness.backends.finetuning import TrainingSet
from evalharness.common.arrays import Array, to_object_array
from evalharness.common.errors import InputError
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.stats import InferenceStats
from evalharness.kinds.base import TaskKind
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions, TrainingInput
from evalharness.protocols.finetuning import FineTuningEvaluator
from evalharness.protocols.head import HeadEvaluator
from evalharness.protocols.no_answer_threshold import apply_threshold, fit_threshold
from evalharness.protocols.probe.evaluator import ProbeEvaluator
from evalharness.protocols.probe.span_probe import SpanProbe
from evalharness.protocols.prompting import PromptEvaluator
from evalharness.scoring.metric import Metric
from evalharness.scoring.squad_metrics import ABSTENTION_METRICS, ANSWER_METRICS, compute_answer_f1, tokenize_answer
from evalharness.tasks.examples import Examples
from evalharness.tasks.sampling import slice_rows
from evalharness.tasks.spec import Rules, TaskSpec
from evalharness.tasks.split_table import SplitTable
from evalharness.tasks.task_inference import InferredSuite, UserDataset
from evalharness.tasks.value_parsing import convert_to_offset

_UNPARSED_ANSWER = "[unparsed]"  # an empty answer would be scored as an abstention
_THRESHOLD_ROW_COUNT = 1000  # per class, which suffices to fit the threshold


class ExtractiveQASpec(TaskSpec):
    answers: str = Field(min_length=1)  # a column that lists the accepted answers
    answer_starts: str | None = None  # a column that lists the character offsets of `answers`
    unanswerable: bool = False

    @property
    def kind_columns(self) -> list[str | None]:
        return [self.answers, self.answer_starts]

    def get_rules(self) -> Rules:
        return super().get_rules() | {"a span task needs a question and a passage as its 'texts'": len(self.texts) == 2}


class ExtractiveQA(TaskKind[ExtractiveQASpec]):
    spec_type = ExtractiveQASpec
    has_discrete_targets = True

    def build_examples(self, spec: ExtractiveQASpec, table: SplitTable) -> Examples:
        table = table.convert_cells({spec.answer_starts: _convert_offsets})
        passages, answers = table.texts[1], table.read_text_lists(spec.answers)
        starts = table.columns[spec.answer_starts] if spec.answer_starts else [[]] * len(answers)
        spans = np.zeros((len(passages), 1, 3), np.int64)
        for row, (passage, accepted_answers, offsets) in enumerate(zip(passages, answers, starts, strict=True)):
            if accepted_answers:
                answer = accepted_answers[0]
                start = passage.find(answer) if not offsets else offsets[0] if isinstance(offsets, list) else None
                if not isinstance(start, int) or start < 0 or not passage.startswith(answer, start):
                    location = f" at offset {start!r}" if offsets else ""
                    raise InputError(f"row {row + 1}: the passage does not contain the answer {answer!r}{location}")
                spans[row] = 1, start, start + len(answer)
        labels = np.array(list(map(bool, answers)), np.int64)
        has_label = (labels > 0) | (spec.unanswerable and labels.any())
        return table.build_examples(labels, has_label, spans=spans, answers=to_object_array(answers))

    def get_metrics(self, spec: ExtractiveQASpec) -> Mapping[str, Metric]:
        return ABSTENTION_METRICS if spec.unanswerable else ANSWER_METRICS

    def get_evaluators(self, spec: ExtractiveQASpec) -> Mapping[str, Evaluator]:
        probe, head = ProbeEvaluator(SpanProbe), _SpanHeadEvaluator()
        return {"probe": probe, "prompt": _AnswerPromptEvaluator(), "head": head, "finetune": FineTuningEvaluator(head)}

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        return np.array(list(map(compute_answer_f1, targets, predictions)))

    def predict_baseline(self, job: EvaluationJob) -> Array:
        return np.full(len(job.evaluation), "", object)

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        if "label" in dataset.columns:
            return None
        source, split = dataset.source, dataset.splits[-1]
        is_unanswerable = not all(
            answers for split_name in dataset.splits for answers in source.read_column(split_name, "answers.text")
        )
        return dataset.build_suite(
            texts=["question", "context"],
            id="id" if "id" in source.get_column_names(split) and None not in source.read_column(split, "id") else None,
            unit="context",
            slice_by="row",
            answers="answers.text",
            answer_starts="answers.answer_start",
            unanswerable=is_unanswerable,
            metrics=["exact_match", "f1"],
            breakdowns=["has_answer_exact_match", "has_answer_f1", "no_answer_exact_match"] * is_unanswerable,
            protocols=["head", "probe", "prompt", "finetune"],
            prompt={"question": "Passage: {context}\nQuestion: {question}\nAnswer:"},
        )


def _convert_offsets(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return list(map(convert_to_offset, value)) if value and value[0] is not None else []  # [] triggers a text search


class _AnswerPromptEvaluator(PromptEvaluator):
    def format_shot_answer(self, job: EvaluationJob, prompt: Prompt, label: int, row: int) -> str:
        assert job.shots
        return f" {[*job.shots.targets[row], job.task.prompt.no_answer][0]}"

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        result = engine.generate_texts(self.build_prompts(job))
        texts = [_UNPARSED_ANSWER if response.unparsed else response.value for response in result.values]
        no_answer = tokenize_answer(job.task.prompt.no_answer) if job.task.unanswerable else None
        answers = ["" if tokenize_answer(text) == no_answer else text for text in texts]
        return Predictions(to_object_array(answers), stats=result.stats)


class _SpanHeadEvaluator(HeadEvaluator):
    head_type = "question_answering"
    training_purpose = "the no-answer threshold"

    def get_training_input(self, spec: ExtractiveQASpec, engine: InferenceEngine) -> TrainingInput:
        return "labels" if spec.unanswerable else None

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        threshold, training_stats = None, InferenceStats()
        if (training := job.training) and job.task.unanswerable:
            classes = [np.flatnonzero(training.labels == label) for label in np.unique(training.labels)]
            slices = [
                indices[slice_rows(training.select_rows(indices), _THRESHOLD_ROW_COUNT, job.seed)]
                for indices in classes
            ]
            sample = training.select_rows(np.concatenate(slices))
            answers, confidences, training_stats = _find_answers(sample, engine)
            threshold = fit_threshold(sample, answers, confidences)
        answers, confidences, stats = _find_answers(job.evaluation, engine)
        stats += training_stats.as_training()
        return Predictions(apply_threshold(answers, confidences, threshold), stats=stats, threshold=threshold)

    def build_training_set(self, job: EvaluationJob, examples: Examples) -> TrainingSet:
        assert examples.spans is not None
        return TrainingSet(self.head_type, [], self.build_inputs(examples), examples.spans[:, 0, 1:].tolist())


def _find_answers(examples: Examples, engine: InferenceEngine) -> tuple[Array, Array, InferenceStats]:
    result = engine.find_answer_spans(list(zip(*examples.texts, strict=True)))
    spans = [response.value for response in result.values]
    texts = [passage[span.start : span.end].strip() for passage, span in zip(examples.texts[1], spans, strict=True)]
    return to_object_array(texts), np.array([span.confidence for span in spans]), result.stats
