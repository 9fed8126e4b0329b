"""The interface between a task kind and the runner: one evaluator for each protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from evalharness.backends.capabilities import Classifier, LanguageModel, TextEncoder
from evalharness.backends.finetuning import FineTuner, Hyperparameters
from evalharness.common.arrays import Array
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.stats import InferenceStats
from evalharness.protocols.session import ModelSession
from evalharness.scoring.metric import Scorer
from evalharness.scoring.ties import Ties
from evalharness.tasks.examples import Examples

type TrainingInput = Literal["texts", "labels"] | None

_MISSING_CAPABILITY_REASONS: dict[type, str] = {
    TextEncoder: "the model returns no vectors",
    LanguageModel: "only a causal or seq2seq language model can be prompted",
    Classifier: "the model has no fine-tuned head",
    FineTuner: "only a transformers model with text-only input can be fine-tuned",
}


@dataclass(frozen=True)
class EvaluationJob:
    """One task's data, for one model and one seed.

    Attributes:
        task: The task's specification.
        evaluation: The examples to predict. If the evaluator trains, their labels are -1 and their answers are empty.
        scorer: The task's metrics. `scorer.compute_score` scores predictions for held-out training rows.
        seed: Seeds every random choice.
        training: The training examples: the training split, or else the other folds of the scored split.
        pool: The entire scored split without labels, if the evaluator only fits on texts and `training` is None.
        shots: The few-shot examples, if the evaluator uses shots and there are any.
        training_scorer: The metrics of the task that supplies the training examples.
        train_limit: The approximate maximum number of training rows.
        session: Caches trained models across the tasks of one model.
    """

    task: Any  # the kind's subclass of TaskSpec
    evaluation: Examples
    scorer: Scorer
    seed: int
    training: Examples | None = None
    pool: Examples | None = None
    shots: Examples | None = None
    training_scorer: Scorer | None = None
    train_limit: int | None = None
    session: ModelSession = field(default_factory=ModelSession)

    @property
    def tuning_scorer(self) -> Scorer:
        return self.training_scorer or self.scorer

    def compute_objective(self, targets: Array, predictions: Array, units: Array) -> float:
        # Higher is better, whatever the direction of the metrics.
        return self.tuning_scorer.sign * self.tuning_scorer.compute_score(targets, predictions, units)


@dataclass(frozen=True)
class Predictions:
    """An evaluator's output.

    Attributes:
        values: A list or an array of one prediction per example, all numbers, all strings or all lists. Sets, tuples
            and the rows of a matrix are converted to lists.
        scores: For each example, a score for each class, choice or retrieved document, as a list or an array.
        stats: The sum of the `stats` of the engine's results.
        l2_penalties: The penalty of each probe that was trained.
        threshold: The confidence below which the model abstains.
        hyperparameters: The hyperparameters of each fine-tuned model.
        trials: A grid's hyperparameters, each with its score on held-out training rows.
        model_directory: The fine-tuned checkpoint.
        missing_words: Out-of-vocabulary words that were excluded.
        notes: Sentences for the result's notes.
        ties: Each row's tied predictions. The runner sets this field.
    """

    values: Array
    scores: Array | None = None
    stats: InferenceStats = field(default_factory=InferenceStats)
    l2_penalties: Sequence[float] = ()
    threshold: float | None = None
    hyperparameters: Sequence[Hyperparameters] = ()
    trials: Sequence[tuple[Hyperparameters, float]] = ()
    model_directory: Path | None = None
    missing_words: Sequence[str] = ()
    notes: Sequence[str] = ()
    ties: Ties = None

    def select_rows(self, indices: Array) -> Self:
        scores, ties = (None if column is None else column[indices] for column in (self.scores, self.ties))
        return replace(self, values=self.values[indices], scores=scores, ties=ties)


class Evaluator(ABC):
    """Predicts the examples of one task kind under one protocol.

    Attributes:
        requires: The capabilities that a model must have.
        cross_validates: Whether it trains on `job.training`. If the task has no separate training split, `predict` is
            called once per fold, so it must not reuse a model between calls. `--seeds` repeats the training.
        fold_count: The number of folds.
        allows_missing: Whether a prediction may be NaN or None, which the task's metrics must then handle.
        uses_shots: Whether it uses `job.shots`.
        supports_shortcuts: Whether it can run on only the second text of each pair.
        training_purpose: The purpose of the training labels, for error messages.
    """

    requires: frozenset[type] = frozenset()
    cross_validates = False
    fold_count = 10
    allows_missing = False
    uses_shots = False
    supports_shortcuts = False
    training_purpose = "training"

    @abstractmethod
    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        """Predict `job.evaluation`.

        If `engine.backend.needs_fit`, as for `tfidf`, first call `engine = engine.fit_texts(job.training.all_texts)`.
        An evaluator that does not train fits on the texts of `job.evaluation` instead.

        Args:
            job: The task and its data.
            engine: Runs the model.

        Returns:
            One prediction per example, in order.

        Raises:
            NotApplicable: The model cannot be scored on this task.
        """

    # An override can share work between the `folds` of `job`.
    def predict_folds(
        self, job: EvaluationJob, folds: list[EvaluationJob], engine: InferenceEngine
    ) -> Iterator[Predictions]:
        return (copy(self).predict(fold, engine) for fold in folds)  # so that a stored model is not reused

    def get_unsupported_reason(self, spec: Any, engine: InferenceEngine) -> str | None:
        """Check a model before its weights are loaded.

        Args:
            spec: The task.
            engine: The model's engine.

        Returns:
            The reason why the model cannot be scored, or None if it is supported.
        """
        for capability in sorted(self.requires, key=str):
            if not engine.has_capability(capability):
                return _MISSING_CAPABILITY_REASONS.get(capability, f"the model is not a {capability.__name__}")
        return None

    def get_training_input(self, spec: Any, engine: InferenceEngine) -> TrainingInput:
        """Declare which part of the training split `predict` reads.

        Args:
            spec: The task.
            engine: The model's engine.

        Returns:
            "labels" for labelled examples, "texts" if their texts suffice, or None.
        """
        return "labels" if self.cross_validates else None
