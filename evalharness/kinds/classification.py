"""One class for each text or pair of texts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from evalharness.backends.capabilities import HeadInfo, Prompt
from evalharness.common import size_limits
from evalharness.common.arrays import Array, compute_log_softmax
from evalharness.common.errors import InputError
from evalharness.inference.engine import InferenceEngine
from evalharness.kinds.base import TaskKind, predict_majority_label
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.finetuning import FineTuningEvaluator
from evalharness.protocols.head import HeadEvaluator
from evalharness.protocols.multiple_choice import find_tied_predictions
from evalharness.protocols.probe.evaluator import ProbeEvaluator
from evalharness.protocols.probe.pooled_probes import LabelProbe
from evalharness.protocols.prompting import PromptEvaluator, find_word_prefixes
from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import BINARY_METRICS, CLASS_METRICS
from evalharness.scoring.ties import Ties
from evalharness.tasks.class_matching import get_class_indices, match_class_names, match_model_labels
from evalharness.tasks.examples import Examples
from evalharness.tasks.labels import select_class_names, select_key_function
from evalharness.tasks.marked_spans import MarkedSpanSpec, read_marked_spans
from evalharness.tasks.spec import Rules
from evalharness.tasks.split_table import NO_LABEL, SplitTable
from evalharness.tasks.task_inference import InferredSuite, UserDataset

_LABEL_TERMINATOR = ";"
ClassName = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


class ClassificationSpec(MarkedSpanSpec):
    labels: list[ClassName] = Field(default_factory=list)

    @property
    def class_names(self) -> list[str]:
        return self.labels

    def get_rules(self) -> Rules:
        folded_labels = [name.casefold() for name in self.labels]
        answers = [text.strip().casefold() for text in self.prompt.answers] if self.prompt else folded_labels
        is_reordered = answers != folded_labels and sorted(answers) == sorted(folded_labels)
        return super().get_rules() | {
            "'labels' must list two or more different classes, unless the task has another 'kind'": (
                2 <= len(set(self.labels)) == len(self.labels)
            ),
            "the prompt's 'answers' must be in the order of 'labels'": not is_reordered,
            "the prompt needs one of 'answers' for each label": len(answers) == len(folded_labels),
        }


class Classification(TaskKind[ClassificationSpec]):
    spec_type = ClassificationSpec
    option_name = "classes"
    has_discrete_targets = True

    def build_examples(self, spec: ClassificationSpec, table: SplitTable) -> Examples:
        table, spans = read_marked_spans(spec, table)
        declared_names = table.class_names
        if table.needs_parsing:
            table.set_labels(match_class_names(table.parse_labels(spec.labels), spec.labels))
            declared_names = None  # `parse_labels` has already applied `table.class_names`
        labels = get_class_indices(table.columns[spec.label], spec.labels, declared_names)
        return table.build_examples(labels, labels != NO_LABEL, spans=spans)

    def get_metrics(self, spec: ClassificationSpec) -> Mapping[str, Metric]:
        return BINARY_METRICS if len(spec.labels) == 2 else CLASS_METRICS

    def get_evaluators(self, spec: ClassificationSpec) -> Mapping[str, Evaluator]:
        probe, head = ProbeEvaluator(LabelProbe, len(spec.texts) == 2 and not spec.marks), _ClassHeadEvaluator()
        return {"probe": probe, "prompt": _ClassPromptEvaluator(), "head": head, "finetune": FineTuningEvaluator(head)}

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        return np.equal(targets, predictions).astype(float)

    def predict_baseline(self, job: EvaluationJob) -> Array:
        return predict_majority_label(job)

    def find_ties(self, examples: Examples, predictions: Predictions) -> Ties:
        return find_tied_predictions(examples, predictions.scores)

    def infer_suite(self, dataset: UserDataset) -> InferredSuite:
        labels = [label for split_labels in dataset.labels for label in split_labels]
        column, get_key = dataset.columns["label"], select_key_function(*dataset.labels)
        class_names, location = select_class_names(Counter(labels), get_key), dataset.describe_label_column()
        if len(class_names) < 2 or (len(class_names) > max(len(labels) / 2, 3) and not dataset.options.kind):
            raise InputError(
                f"{location} has {len(class_names)} different value(s) in {len(labels)} labelled rows, "
                "so it is not categorical"
            )
        size_limits.CLASSES.validate_size(len(class_names), location)
        class_sizes = Counter(map({label: get_key(label) for label in set(labels)}.get, labels))
        if column.isdecimal() and [key for key, size in class_sizes.items() if size == 1] == [get_key(labels[0])]:
            raise InputError(
                f"{dataset.description}: only the first row has the label '{labels[0]}'; "
                "if that row is a header, pass column names instead of numbers"
            )
        return dataset.build_suite(
            labels=class_names,
            metrics=["accuracy", "macro_f1"],
            protocols=["probe", "prompt", "head", "finetune"],
            prompt={"question": f"{dataset.text_template}\nLabel:", "answers": [f" {name}" for name in class_names]},
        )


class _ClassPromptEvaluator(PromptEvaluator):
    def format_shot_answer(self, job: EvaluationJob, prompt: Prompt, label: int, row: int) -> str:
        # Without a terminator in the shots, small models end the line after a label that is a prefix of another.
        has_prefix_label = max(find_word_prefixes(prompt.continuations)) >= 0
        return prompt.continuations[label] + _LABEL_TERMINATOR * has_prefix_label


class _ClassHeadEvaluator(HeadEvaluator):
    head_type = "classification"

    def get_unsupported_reason(self, spec: ClassificationSpec, engine: InferenceEngine) -> str | None:
        if reason := super().get_unsupported_reason(spec, engine):
            return reason
        head, class_names = engine.backend.get_head_info(), ", ".join(spec.labels)
        if set(_match_head_labels(head, spec.labels)) == set(range(len(spec.labels))):
            return None
        if head.label_map:
            mapped_labels = ", ".join(head.label_map.get(label, label) for label in head.labels)
            return f"label_map maps the head's labels to ({mapped_labels}), but the task's classes are ({class_names})"
        return (
            f"the head's labels ({', '.join(head.labels)}) are not the task's ({class_names}); to map them, "
            f"add ,label_map={'/'.join(f'{label}:CLASS' for label in head.labels)} to the model name"
        )

    def decode_logits(self, job: EvaluationJob, logits: Array, head: HeadInfo) -> Predictions:
        log_probs, class_indices = compute_log_softmax(logits), np.array(_match_head_labels(head, job.task.labels))
        columns = [log_probs[:, class_indices == index] for index in range(len(job.task.labels))]
        scores = np.column_stack([np.logaddexp.reduce(column, axis=1) for column in columns])
        return Predictions(scores.argmax(axis=1), scores)


def _match_head_labels(head: HeadInfo, class_names: list[str]) -> list[int | None]:
    """Return the class index of each of the head's outputs. Labels are matched by name, never by position."""
    return match_model_labels([head.label_map.get(label, label) for label in head.labels], class_names)
