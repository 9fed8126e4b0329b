"""Fine-tunes a transformer, and saves it as a standard checkpoint with a task head."""

import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from evalharness.backends.capabilities import HeadType
from evalharness.backends.finetuning import Hyperparameters, TrainingSet
from evalharness.backends.transformers.checkpoint import Checkpoint, ModelType
from evalharness.backends.transformers.head import CHOICE_LABEL, is_passage_first
from evalharness.common.files import get_cache_directory
from evalharness.common.schema import Schema

if TYPE_CHECKING:
    from evalharness.backends.transformers.model_runner import ModelRunner

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else str(value).split("/"))


class FinetuningSettings(Schema):
    learning_rate: Annotated[list[Annotated[PositiveFloat, Field(le=1)]], _AS_LIST] = Field(
        default=[2e-5], min_length=1
    )
    train_batch_size: Annotated[list[PositiveInt], _AS_LIST] = Field(default=[32], min_length=1)
    epochs: Annotated[list[PositiveInt], _AS_LIST] = Field(default=[3], min_length=1)

    def build_grid(self, seed: int) -> list[Hyperparameters]:
        grid = product(self.learning_rate, self.train_batch_size, self.epochs)
        return [Hyperparameters(*values, seed) for values in dict.fromkeys(grid)]


class _HeadConfig(NamedTuple):
    model_type: ModelType = "classifier"
    labels: list[str] | None = None  # saved with the model; None selects `TrainingSet.labels`
    standardizes_targets: bool = False  # so that one learning rate works for every target scale


_HEAD_CONFIGS: dict[HeadType, _HeadConfig] = {
    "classification": _HeadConfig(),
    "regression": _HeadConfig(labels=["grade"], standardizes_targets=True),
    "multiple_choice": _HeadConfig(labels=[CHOICE_LABEL]),
    "question_answering": _HeadConfig("reader", ["start", "end"]),
}


def train_checkpoint(
    load_with_new_head: Callable[[ModelType, list[str]], "ModelRunner"],
    training_set: TrainingSet,
    hyperparameters: Hyperparameters,
    dtype: str,
    checkpoint_path: Path | None,
    trust_remote_code: bool,
    is_distributed: bool,
) -> Checkpoint:
    """Fine-tune and save the model. Each process saves a copy of the same weights, as processes may share no disk."""
    import torch
    from accelerate.utils import broadcast_object_list

    from evalharness.backends.transformers.loading import suppress_transformers_logging
    from evalharness.backends.transformers.trainer import Trainer, read_checkpoint
    from evalharness.backends.transformers.training_state import create_accelerator, fork_random_state

    checkpoint = read_checkpoint(checkpoint_path) if checkpoint_path else None
    (parent_directory := get_cache_directory() / "finetuning").mkdir(parents=True, exist_ok=True)
    head = _HEAD_CONFIGS[training_set.head_type]
    with fork_random_state():
        if is_distributed:
            dtype, checkpoint = broadcast_object_list([dtype, checkpoint])
        torch.manual_seed(hyperparameters.seed)
        runner = load_with_new_head(head.model_type, head.labels or training_set.labels)
        if head.standardizes_targets:
            output_layer = [layer for layer in runner.model.modules() if getattr(layer, "out_features", None) == 1][-1]
            targets = training_set.targets
            mean, std = np.mean(targets) * (output_layer.bias is not None), np.std(targets) or 1
            training_set = training_set._replace(targets=[(target - mean) / std for target in targets])
        with create_accelerator(runner.device, dtype, is_distributed) as accelerator:
            Trainer(runner, training_set, hyperparameters, accelerator).train_model(checkpoint_path, checkpoint)
    if head.standardizes_targets:
        output_layer.weight.data *= std
        if output_layer.bias is not None:
            output_layer.bias.data = output_layer.bias.data * std + mean
    directory = Path(tempfile.mkdtemp(dir=parent_directory))
    runner.model.config.finetuned_passage_first = is_passage_first(runner)
    runner.model.config.finetuned_max_length = runner.max_length
    runner.model.should_save_on_this_rank = lambda is_main_process: True
    with suppress_transformers_logging(
        finetuned_checkpoint := Checkpoint(str(directory), directory, None, trust_remote_code)
    ):
        runner.model.save_pretrained(directory)
        runner.tokenizer.save_pretrained(directory)
    return finetuned_checkpoint
