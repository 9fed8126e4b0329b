"""The interface of a task kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from evalharness.common.arrays import Array
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.scoring.metric import Metric
from evalharness.scoring.ties import Ties
from evalharness.tasks.data_reader import DataReader
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import TaskSpec
from evalharness.tasks.split_table import SplitTable
from evalharness.tasks.task_inference import InferredSuite, UserDataset


class TaskKind[Spec: TaskSpec](ABC):
    """A kind of task: its YAML keys, examples, metrics and evaluators.

    An entry point in the group `evalharness.kinds` names a subclass. The entry point's name is the value of `kind`.

    Attributes:
        spec_type: The subclass of `TaskSpec` that declares the kind's keys and defaults.
        option_name: The value of `--kind` that selects a built-in kind. A plug-in is selected by its name.
        can_slice: Whether `--limit` applies.
        has_discrete_targets: Whether leaderboards show a row for `predict_baseline`.
        min_example_difference: The difference in `score_examples` above which an example is listed as changed.
        dropped_row_description: How notes describe the rows of `Examples.dropped_count`.
    """

    spec_type: type[Spec]
    option_name: str | None = None
    can_slice = True
    has_discrete_targets = False
    min_example_difference = 1e-9
    dropped_row_description = "row(s) with a blank or dropped label"

    @abstractmethod
    def get_evaluators(self, spec: Spec) -> Mapping[str, Evaluator]:
        """List the protocols that a task may name.

        Args:
            spec: The task.

        Returns:
            An evaluator for each protocol name.
        """

    def get_metrics(self, spec: Spec) -> Mapping[str, Metric]:
        """List the metrics that a task may name, besides plug-ins and `evaluate` modules.

        Args:
            spec: The task.

        Returns:
            A metric for each name.
        """
        return {}

    def build_examples(self, spec: Spec, table: SplitTable) -> Examples:
        """Convert a split's columns to examples, usually through `table.build_examples`.

        Args:
            spec: The task.
            table: The columns in `spec.columns`.

        Returns:
            The examples.

        Raises:
            InputError: A value is invalid.
        """
        raise NotImplementedError(f"{type(self).__name__} should define build_examples or load_examples")

    def load_examples(self, spec: Spec, reader: DataReader, config: str | None, split: str) -> Examples:
        """Read a split. Only a kind whose data is not one table overrides this.

        Args:
            spec: The task.
            reader: Opens files and datasets.
            config: The dataset's config.
            split: The dataset's name for the split.

        Returns:
            The examples of the entire split.

        Raises:
            InputError: The data is missing or invalid.
        """
        return reader.read_examples(spec, config, split, partial(self.build_examples, spec))

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        """Define tasks for a file or dataset that is passed without a suite. For a plug-in, this requires `--kind`.

        Args:
            dataset: The data, and the options that name its columns.

        Returns:
            The tasks, or None if the data is not of this kind. By default, one task with `spec_type`'s defaults.

        Raises:
            InputError: The columns are ambiguous.
        """
        required_keys = [name for name, field in self.spec_type.model_fields.items() if field.is_required()]
        spec = self.spec_type.model_construct(**dict.fromkeys(required_keys))  # the defaults, without validation
        has_label = bool(spec.label) and spec.label in spec.kind_columns
        return UserDataset(dataset.options, dataset.reader, has_label).build_suite()

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        """Score each stored prediction, so that `compare` and `check` can list the examples that changed.

        Args:
            targets: Each example's target.
            predictions: Each example's prediction.

        Returns:
            One number per example, where higher is better. By default all are 0, and no example is listed.
        """
        return np.zeros(len(targets))

    def predict_baseline(self, job: EvaluationJob) -> Array | None:
        """Predict without a model.

        Args:
            job: The task and its data.

        Returns:
            One constant prediction per example, whose score is recorded as `majority`. By default, None.
        """
        return None

    def find_ties(self, examples: Examples, predictions: Predictions) -> Ties:
        """Find the predictions that share their row's best score, among which metrics split the credit.

        Args:
            examples: The scored examples.
            predictions: An evaluator's output.

        Returns:
            A list for each row, which is empty if it has no tie. By default, None.
        """
        return None


def predict_majority_label(job: EvaluationJob) -> Array:
    labels, label_counts = np.unique((job.training or job.evaluation).labels, return_counts=True)
    return np.full(len(job.evaluation), labels[label_counts.argmax()])
