"""A number for each text or pair of texts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evalharness.backends.capabilities import Prompt
from evalharness.common.arrays import Array, compute_log_softmax
from evalharness.common.tables.column_names import normalize_column_name
from evalharness.kinds.base import TaskKind, predict_majority_label
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.finetuning import FineTuningEvaluator
from evalharness.protocols.head import HeadEvaluator
from evalharness.protocols.probe.evaluator import ProbeEvaluator
from evalharness.protocols.probe.pooled_probes import LabelProbe
from evalharness.protocols.prompting import PromptEvaluator
from evalharness.protocols.similarity import SimilarityEvaluator, compute_pair_similarities
from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import (
    CORRELATION_METRICS,
    COVERAGE,
    compute_ranks,
    replace_unknown_with_zero,
    restrict_to_known,
)
from evalharness.tasks.column_names import find_column
from evalharness.tasks.examples import Examples
from evalharness.tasks.label_kind import are_labels_continuous, reject_label_lists
from evalharness.tasks.marked_spans import MarkedSpanSpec, read_marked_spans
from evalharness.tasks.spec import Rules
from evalharness.tasks.split_table import NO_LABEL, SplitTable, validate_rows
from evalharness.tasks.task_inference import InferredSuite, UserDataset
from evalharness.tasks.value_parsing import parse_numeric_labels

_WORD_METRICS = {
    **{name: Metric(replace_unknown_with_zero(metric.prepare)) for name, metric in CORRELATION_METRICS.items()},
    **{f"known_{name}": Metric(restrict_to_known(metric.prepare)) for name, metric in CORRELATION_METRICS.items()},
    "coverage": COVERAGE,
}


class RegressionSpec(MarkedSpanSpec):
    def get_rules(self) -> Rules:
        answers = self.prompt.answers if self.prompt else []
        are_numbers = all(text.strip().lstrip("-").replace(".", "", 1).isdecimal() for text in answers)
        is_scale = not self.prompt or (len(answers) >= 2 and are_numbers)
        return super().get_rules() | {"the prompt's 'answers' must be two or more numbers": is_scale}


class Regression(TaskKind[RegressionSpec]):
    spec_type = RegressionSpec
    option_name = "grades"
    min_example_difference = 0.1  # in rank error, as a fraction of the row count

    def build_examples(self, spec: RegressionSpec, table: SplitTable) -> Examples:
        def is_valid(value: Any) -> bool:
            return value is None or (isinstance(value, int | float) and not math.isinf(value))

        table, spans = read_marked_spans(spec, table)
        if table.needs_parsing:
            table.set_labels(parse_numeric_labels(table.parse_labels()))
        values = validate_rows(table.columns[spec.label], is_valid, "the label should be a number")
        labels = np.array(values, np.float64)
        has_label = ~np.isnan(labels) & (labels != NO_LABEL).any()  # among other numbers, -1 is a label
        return table.build_examples(np.where(has_label, labels, NO_LABEL), has_label, spans=spans)

    def get_metrics(self, spec: RegressionSpec) -> Mapping[str, Metric]:
        return _WORD_METRICS if spec.single_words else CORRELATION_METRICS

    def get_evaluators(self, spec: RegressionSpec) -> Mapping[str, Evaluator]:
        is_pair = len(spec.texts) == 2
        return {
            "probe": ProbeEvaluator(LabelProbe, is_pair and not spec.marks),
            **({"similarity": SimilarityEvaluator(_predict_similarities, True)} if is_pair else {}),
            "prompt": _ScalePromptEvaluator(),
            "head": HeadEvaluator(),
            "finetune": FineTuningEvaluator(HeadEvaluator()),
        }

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        # Compare ranks, as a cosine is not on the scale of the labels.
        columns = np.array(targets), np.nan_to_num(np.array(predictions, float))
        target_ranks, predicted_ranks = (compute_ranks(np.unique(column, return_inverse=True)[1]) for column in columns)
        return -np.abs(target_ranks / len(targets) - predicted_ranks / len(targets))

    def predict_baseline(self, job: EvaluationJob) -> Array:
        return predict_majority_label(job)

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        if dataset.options.kind not in (None, self.option_name):
            return None
        labels, location, is_pair = dataset.labels, dataset.describe_label_column(), len(dataset.text_columns) == 2
        reject_label_lists((value for values, _ in dataset.raw_labels for value in values), location)
        column_name = normalize_column_name(
            find_column(dataset.source.get_column_names(dataset.splits[0]), dataset.columns["label"])
        )
        if not (dataset.options.kind or are_labels_continuous(labels, column_name, is_pair, location)):
            return None
        protocols = ["probe", *["similarity"] * is_pair, "head", "finetune"]
        return dataset.build_suite(metrics=["pearson", "spearman"], protocols=protocols)


def _predict_similarities(job: EvaluationJob, provider: EmbeddingProvider) -> Predictions:
    unknown_score = np.nan if job.task.single_words else 0
    return Predictions(compute_pair_similarities(job.evaluation.texts, provider, unknown_score))


class _ScalePromptEvaluator(PromptEvaluator):
    """Predicts the expected value over the template's numeric scale."""

    def format_shot_answer(self, job: EvaluationJob, prompt: Prompt, label: float, row: int) -> str:
        return prompt.continuations[np.abs(np.array(prompt.continuations, float) - label).argmin()]

    def decode_scores(self, job: EvaluationJob, scores: list[Array]) -> Predictions:
        is_unparsed = np.isneginf(scores).all(axis=1, keepdims=True)  # predicted as the mean of the scale
        probabilities = np.exp(compute_log_softmax(np.where(is_unparsed, 0, scores)))
        return Predictions(probabilities @ np.array(job.task.prompt.answers, float), np.array(scores))
