"""Reads a peft adapter's configuration and tensor shapes, without importing peft or transformers."""

import re
from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError, format_error

PEFT_CONFIG = "adapter_config.json"
PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")

_HEAD_ARCHITECTURES = {"SEQ_CLS": "ForSequenceClassification", "QUESTION_ANS": "ForQuestionAnswering"}
_CLASSIFIER_WEIGHT = re.compile(r"(?!.*lora_)(classifier|score|classification_head|logits_proj)\.(\w+\.)?weight")


def read_tensor_shapes(directory: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of the adapter's tensors, by its name in the wrapped model."""
    path = next((directory / name for name in PEFT_WEIGHTS if (directory / name).exists()), None)
    if path is None:
        raise InputError(f"{directory} has {PEFT_CONFIG}, but no {PEFT_WEIGHTS[0]}")
    try:
        if path.suffix == ".bin":
            import torch

            shapes = {name: tensor.shape for name, tensor in torch.load(path, "meta", weights_only=True).items()}
        else:
            from safetensors import safe_open

            with safe_open(path, "numpy") as file:
                shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except Exception as error:
        raise InputError(f"cannot read {path}: {format_error(error)}") from error
    return {name.removeprefix("base_model.model."): tuple(shape) for name, shape in shapes.items()}


def count_labels(shapes: dict[str, tuple[int, ...]]) -> int | None:
    """Return the output size of the classifier in `shapes`, or None if there is none."""
    matrices = [shape for name, shape in shapes.items() if _CLASSIFIER_WEIGHT.fullmatch(name) and len(shape) == 2]
    # A square matrix is the hidden layer of a two-layer head.
    return min(matrices, key=lambda shape: shape[0] == shape[1])[0] if matrices else None


def get_config_overrides(directory: Path, peft_config: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of the base model's `config` that the adapter overrides, such as for a task head."""
    task_type, overrides = peft_config.get("task_type"), dict[str, Any]()
    trained_class = (peft_config.get("auto_mapping") or {}).get("base_model_class", "")
    label_count = count_labels(read_tensor_shapes(directory))
    if task_type in _HEAD_ARCHITECTURES:
        overrides["architectures"] = [_HEAD_ARCHITECTURES[task_type]]
    elif task_type in ("CAUSAL_LM", "SEQ_2_SEQ_LM"):
        overrides["architectures"] = ["ForCausalLM"]
    elif "For" in trained_class:
        overrides["architectures"] = [trained_class]
    if label_count and label_count != len(config.get("id2label") or ()):
        overrides["id2label"] = {str(index): f"LABEL_{index}" for index in range(label_count)}
    return overrides
