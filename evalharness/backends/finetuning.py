"""The fine-tuning capability, with its input types."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from evalharness.backends.capabilities import HeadType


class TrainingSet(NamedTuple):
    """The examples for fine-tuning.

    Attributes:
        head_type: The type of the head to train.
        labels: The class names, for classification.
        rows: Each example's text or text pair. For multiple choice, one pair per choice.
        targets: Each example's class index, number, mask of correct choices, or answer start and end offsets.
    """

    head_type: HeadType
    labels: list[str]
    rows: list[list[tuple[str, ...]]]
    targets: list[Any]


class Hyperparameters(NamedTuple):
    """The hyperparameters of one fine-tuning run.

    Attributes:
        learning_rate: The peak learning rate.
        batch_size: The number of examples per optimizer step.
        epochs: The number of passes over the training set.
        seed: The seed of initialization, shuffling and dropout.
    """

    learning_rate: float
    batch_size: int
    epochs: int
    seed: int

    def __str__(self) -> str:
        return f"learning rate {self.learning_rate:g}, batches of {self.batch_size}, {self.epochs} epoch(s)"


class FineTuner(Protocol):
    """A model that can be trained with a new task head."""

    def get_finetuning_settings(self) -> dict[str, Any]:
        """List the settings to record for a fine-tuned result.

        Returns:
            The JSON value of each setting, with the dtype that training resolves to.
        """

    def get_hyperparameter_grid(self, seed: int) -> list[Hyperparameters]:
        """List the hyperparameters to select from.

        Args:
            seed: The seed of every candidate.

        Returns:
            The candidates.
        """

    def finetune_model(
        self, training_set: TrainingSet, hyperparameters: Hyperparameters, path: Path | None, is_distributed: bool
    ) -> tuple[Any, Path]:
        """Train a copy of the model with a new head.

        Args:
            training_set: The examples and the head type.
            hyperparameters: The hyperparameters of this run.
            path: The checkpoint file to resume from and save to, if any. None except on rank 0.
            is_distributed: Whether every process of `accelerate.PartialState` calls this method.

        Returns:
            A new `Classifier` back end, and a model directory that exists as long as that back end does.
        """
