"""One of several choices for each question."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

import numpy as np

from evalharness.backends.capabilities import HeadInfo
from evalharness.backends.finetuning import TrainingSet
from evalharness.common.arrays import Array, compute_log_softmax, to_object_array
from evalharness.common.errors import InputError
from evalharness.kinds.base import TaskKind, predict_majority_label
from evalharness.protocols import multiple_choice
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.finetuning import FineTuningEvaluator
from evalharness.protocols.head import HeadEvaluator
from evalharness.protocols.probe.evaluator import ProbeEvaluator
from evalharness.protocols.probe.pooled_probes import ChoiceProbe
from evalharness.protocols.prompting import PromptEvaluator
from evalharness.protocols.similarity import SimilarityEvaluator, compute_pair_similarities
from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import CLASS_METRICS
from evalharness.scoring.squad_metrics import ANSWER_METRICS, compute_answer_f1
from evalharness.scoring.ties import Ties
from evalharness.tasks.choice_answers import AnswerFormat, AnswerTable, parse_answers
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import NonEmptyStrings, Rules, TaskSpec
from evalharness.tasks.split_table import NO_LABEL, SplitTable, validate_rows
from evalharness.tasks.task_inference import InferredSuite, UserDataset
from evalharness.tasks.value_parsing import convert_to_text


class MultipleChoiceSpec(TaskSpec):
    choices: NonEmptyStrings  # a column of lists, or one column per choice
    choice_keys: str | None = None  # a column that lists the key by which `label` refers to each choice
    answer_format: AnswerFormat | None = None  # how `label` refers to a choice; by default, inferred
    cloze: tuple[str, str] | None = None  # a column, and the placeholder in it that each choice replaces
    answers: str | None = None  # replaces `label` with a column that lists the correct choices

    @property
    def kind_columns(self) -> list[str | None]:
        return [*self.choices, *(self.cloze or ())[:1], self.answers or self.label, self.choice_keys]

    def get_rules(self) -> Rules:
        return super().get_rules() | {
            "a choice task needs one text and its 'choices'": len(self.texts) == 1,
            "'choice_keys' and 'answer_format' are for a choice task with a 'label'": (
                not (self.answers and (self.choice_keys or self.answer_format))
            ),
        }


class MultipleChoice(TaskKind[MultipleChoiceSpec]):
    spec_type = MultipleChoiceSpec
    has_discrete_targets = True

    def build_examples(self, spec: MultipleChoiceSpec, table: SplitTable) -> Examples:
        values = [] if spec.answers else table.columns[spec.label]
        if spec.answer_format or spec.choice_keys or any(isinstance(value, str) for value in values):
            table = replace(table, needs_parsing=True)
        table = _convert_choice_cells(spec, table)
        choice_names = texts = _read_choices(spec, table)
        if spec.cloze:
            column, placeholder = spec.cloze
            rule = f"'{column}' should contain {placeholder}"
            sentences = validate_rows(table.read_texts(column), lambda text: placeholder in text, rule)
            texts = [
                [text.replace(placeholder, name) for name in row]
                for text, row in zip(sentences, choice_names, strict=True)
            ]
        choice_fields = {"choices": to_object_array(texts), "choice_names": to_object_array(choice_names)}
        if not spec.answers:
            labels = _read_labels(spec, table, choice_names)
            return table.build_examples(labels, labels != NO_LABEL, **choice_fields)
        answers = table.read_text_lists(spec.answers)
        labels = np.array(list(map(_find_correct_index, choice_names, answers)))
        has_label = np.array(list(map(bool, answers)))
        return table.build_examples(labels, has_label, answers=to_object_array(answers), **choice_fields)

    def get_metrics(self, spec: MultipleChoiceSpec) -> Mapping[str, Metric]:
        return ANSWER_METRICS if spec.answers else CLASS_METRICS

    def get_evaluators(self, spec: MultipleChoiceSpec) -> Mapping[str, Evaluator]:
        return {
            "probe": ProbeEvaluator(ChoiceProbe),
            "similarity": SimilarityEvaluator(_predict_most_similar, True),
            "prompt": _ChoicePromptEvaluator(),
            "head": _ChoiceHeadEvaluator(),
            "finetune": FineTuningEvaluator(_ChoiceHeadEvaluator()),
        }

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        if isinstance(targets[0], list):
            return np.array(list(map(compute_answer_f1, targets, predictions)))
        return np.equal(targets, predictions).astype(float)

    def predict_baseline(self, job: EvaluationJob) -> Array:
        assert job.evaluation.choices is not None
        last_indices = [len(choices) - 1 for choices in job.evaluation.choices]
        return job.evaluation.convert_choice_indices(np.minimum(predict_majority_label(job), last_indices))

    def find_ties(self, examples: Examples, predictions: Predictions) -> Ties:
        return multiple_choice.find_tied_predictions(examples, predictions.scores)

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        if not (choices := [name for name in dataset.columns if name.startswith("choice")]):
            return None
        return dataset.build_suite(
            texts=dataset.text_template,
            choices=choices,
            choice_keys="keys" if "keys" in dataset.columns else None,
            answer_format=dataset.options.answer_format,
            metrics="accuracy",
            protocols=["prompt", "similarity", "probe", "head", "finetune"],
            prompt={"question": f"{dataset.text_template}\n{{lettered_choices}}\nAnswer:", "answer": " {letter}"},
        )


def _convert_choice_cells(spec: MultipleChoiceSpec, table: SplitTable) -> SplitTable:
    def convert_choices(value: Any) -> Any:
        return list(map(convert_to_text, value)) if isinstance(value, list) else convert_to_text(value)

    return table.convert_cells(dict.fromkeys(spec.choices, convert_choices))


def _read_choices(spec: MultipleChoiceSpec, table: SplitTable) -> list[list[str]]:
    if len(spec.choices) == 1:
        return validate_rows(table.read_text_lists(spec.choices[0]), len, f"'{spec.choices[0]}' should not be empty")
    rows = list(map(list, zip(*map(table.read_texts, spec.choices), strict=True)))
    for choices in rows:  # a question with fewer choices than the table has columns leaves its last cells blank
        while len(choices) > 1 and not choices[-1].strip():
            choices.pop()
    return rows


def _read_labels(spec: MultipleChoiceSpec, table: SplitTable, choices: list[list[str]]) -> Array:
    def build_answer_table(split_table: SplitTable) -> AnswerTable:
        column_names = [spec.column_names.get(name, name) for name in spec.choices]
        header_keys = column_names if len(column_names) > 1 and not any(map(str.isdecimal, column_names)) else []
        rows = choices if split_table is table else _read_choices(spec, split_table)
        keys = split_table.columns[spec.choice_keys] if spec.choice_keys else [header_keys] * len(rows)
        for row_number, (row_keys, row) in enumerate(zip(keys, rows, strict=True), 1) if spec.choice_keys else ():
            if not (isinstance(row_keys, list) and len(row_keys) == len(row)):
                raise InputError(f"row {row_number}: '{spec.choice_keys}' should list one key for each choice")
        return AnswerTable(list(map(convert_to_text, split_table.columns[spec.label])), rows, keys, spec.label_map)

    values = table.columns[spec.label]
    if table.needs_parsing and (spec.label_map or not table.class_names):  # a ClassLabel is zero-based
        table.validate_label_map(None)
        other_tables = (_convert_choice_cells(spec, replace(table, columns=columns)) for columns in table.other_splits)
        values = parse_answers(build_answer_table(table), spec.answer_format, map(build_answer_table, other_tables))
        table.set_labels(values)
    for row_number, (value, row) in enumerate(zip(values, choices, strict=True), 1):
        if value not in (None, NO_LABEL, *range(len(row))):
            raise InputError(
                f"row {row_number}: the label should be a choice index from 0 to {len(row) - 1}, but is {value!r}"
            )
    return np.array([NO_LABEL if value is None else value for value in values], np.int64)


def _find_correct_index(choices: list[str], answers: list[str]) -> int:
    return next((index for index, choice in enumerate(choices) if choice in answers), NO_LABEL)


def _predict_most_similar(job: EvaluationJob, provider: EmbeddingProvider) -> Predictions:
    columns, example_indices = multiple_choice.build_choice_pairs(job.evaluation)
    scores = multiple_choice.split_by_example(compute_pair_similarities(columns, provider), example_indices)
    return multiple_choice.select_best(job.evaluation, scores)


class _ChoicePromptEvaluator(PromptEvaluator):
    def format_continuations(self, spec: TaskSpec, examples: Examples, row: int, fields: dict[str, str]) -> list[str]:
        assert examples.choices is not None and spec.prompt
        choices = examples.choices[row]
        if len(choices) > len(ascii_uppercase) and "{letter" in spec.prompt.question + spec.prompt.answer:
            raise InputError(f"a row has {len(choices)} choices, but the prompt's letters (A to Z) allow at most 26")
        pairs = list(zip(ascii_uppercase.ljust(len(choices)), choices, strict=False))
        fields["lettered_choices"] = "\n".join(f"{letter}. {choice}" for letter, choice in pairs)
        return [
            spec.prompt.answer.format_map(fields | {"letter": letter, "choice": choice}) for letter, choice in pairs
        ]


class _ChoiceHeadEvaluator(HeadEvaluator):
    head_type = "multiple_choice"

    def build_inputs(self, examples: Examples) -> list[list[tuple[str, ...]]]:
        assert examples.choices is not None
        return [
            [(text, choice) for choice in row] for text, row in zip(examples.texts[0], examples.choices, strict=True)
        ]

    def decode_logits(self, job: EvaluationJob, logits: Array, head: HeadInfo) -> Predictions:
        scores = multiple_choice.split_by_example(logits[:, 0], multiple_choice.build_choice_pairs(job.evaluation)[1])
        return multiple_choice.select_best(job.evaluation, list(map(compute_log_softmax, scores)))

    def build_training_set(self, job: EvaluationJob, examples: Examples) -> TrainingSet:
        examples, correct_masks = multiple_choice.subsample_negatives(examples, job.seed)
        indices = [index for index, is_correct in enumerate(correct_masks) if is_correct.any()]
        inputs = self.build_inputs(examples.select_rows(np.array(indices, int)))
        return TrainingSet(self.head_type, [], inputs, [correct_masks[index].tolist() for index in indices])
