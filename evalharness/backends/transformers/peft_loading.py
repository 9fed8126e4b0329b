"""Applies a peft adapter, such as LoRA, to its base model.

The integration in transformers is not used: if the model class differs from the class that the adapter was trained
on, no tensor name matches, and transformers returns the base model.
"""

import copy
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from evalharness.backends.transformers.checkpoint import Checkpoint
from evalharness.backends.transformers.peft_files import PEFT_CONFIG, read_tensor_shapes
from evalharness.common.errors import InputError

_AUTO_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "FEATURE_EXTRACTION": "AutoModel",
}
_OTHER_AUTO_CLASSES = ("AutoModelForMaskedLM", "AutoModelForImageTextToText", "AutoModelForTextEncoding")


@contextmanager
def open_base_weights(checkpoint: Checkpoint) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the source and the arguments with which `from_pretrained` loads the weights without any adapter."""
    if checkpoint.base or not checkpoint.peft_config:
        base = checkpoint.base or checkpoint
        yield base.source, base.loading_arguments
        return
    # transformers has no option to ignore an adapter that shares a directory with the weights.
    with tempfile.TemporaryDirectory() as directory:
        for path in checkpoint.directory.iterdir():
            if path.name != PEFT_CONFIG:
                Path(directory, path.name).symlink_to(path)
        yield directory, checkpoint.loading_arguments


def find_trained_class(checkpoint: Checkpoint, config: Any, preferred_class: Any) -> Any:
    """Return the auto class whose module names match the adapter's tensor names best."""
    tensor_names = read_tensor_shapes(checkpoint.directory)
    declared_name = _AUTO_CLASSES.get(checkpoint.peft_config.get("task_type") or "", preferred_class.__name__)
    match_counts = {}
    for name in dict.fromkeys([declared_name, preferred_class.__name__, *_AUTO_CLASSES.values(), *_OTHER_AUTO_CLASSES]):
        auto_class = getattr(transformers, name)
        with suppress(ValueError, AssertionError), torch.device("meta"):  # the class does not support this config
            model = auto_class.from_config(copy.deepcopy(config), trust_remote_code=checkpoint.trust_remote_code)
            leaf_prefixes = tuple(f"{path}." for path, module in model.named_modules() if not any(module.children()))
            match_counts[auto_class] = sum(tensor.startswith(leaf_prefixes) for tensor in tensor_names)
            if match_counts[auto_class] == len(tensor_names):
                break
    return max(match_counts, key=match_counts.__getitem__, default=preferred_class)


def apply_peft_adapter(model: Any, checkpoint: Checkpoint, missing_weights: dict[str, Any]) -> Any:
    """Insert the adapter's layers into `model`, and return peft's wrapper of it.

    Deletes the parameters that the adapter supplies, such as a head, from `missing_weights`.
    """
    import peft

    config = peft.PeftConfig.from_pretrained(str(checkpoint.directory))
    needs_wrapper = config.is_prompt_learning or config.is_adaption_prompt or config.peft_type in ("XLORA", "POLY")
    if needs_wrapper or getattr(config, "alora_invocation_tokens", None):
        raise InputError(
            f"its {config.peft_type.value} adapter adds or depends on input tokens; "
            "only adapters that change the weights, such as LoRA, are supported"
        )
    _resize_embeddings(model, read_tensor_shapes(checkpoint.directory))
    with warnings.catch_warnings(action="ignore"):
        wrapper = peft.PeftModel.from_pretrained(
            model, str(checkpoint.directory), config=config, torch_device="cpu", strict_adapter_check="error"
        )
    for path, module in model.named_modules():
        if isinstance(module, peft.utils.ModulesToSaveWrapper):
            for name in [name for name in missing_weights if name.startswith(f"{path}.")]:
                del missing_weights[name]
    return wrapper


def _resize_embeddings(model: Any, shapes: dict[str, tuple[int, ...]]) -> None:
    """Resize the embeddings of `model` to those in `shapes`, which are larger if the adapter added tokens."""
    with suppress(NotImplementedError):
        embeddings = model.get_input_embeddings()
        for path in (path for path, module in model.named_modules() if module is embeddings):
            shape = shapes.get(f"{path}.weight") or shapes.get(f"{path}.base_layer.weight")
            if shape and shape[0] != embeddings.num_embeddings:
                model.resize_token_embeddings(shape[0], mean_resizing=False)
                return


def copy_merged_weights(wrapper: Any, target: Any, missing_weights: Sequence[Any]) -> None:
    """Merge the adapter in `wrapper`, and copy all but the head and `missing_weights` parameters into `target`."""
    source = wrapper.get_base_model()
    if (output_layer := source.get_output_embeddings()) is not None:
        # Untie the weights, or an update of the output layer would be merged into the input embeddings too.
        output_layer = getattr(output_layer, "base_layer", output_layer)
        output_layer.weight = torch.nn.Parameter(output_layer.weight.detach().clone())
    with warnings.catch_warnings(action="ignore"):
        source = wrapper.merge_and_unload()
    if (token_count := len(source.get_input_embeddings().weight)) != len(target.get_input_embeddings().weight):
        target.resize_token_embeddings(token_count, mean_resizing=False)
    missing_ids, state_dict = set(map(id, missing_weights)), source.base_model.state_dict(keep_vars=True)
    state_dict = {name: tensor for name, tensor in state_dict.items() if id(tensor) not in missing_ids}
    if len(target.base_model.load_state_dict(state_dict, strict=False).unexpected_keys) == len(state_dict):
        raise InputError(
            f"its adapter is for {type(source).__name__}, and is incompatible with {type(target).__name__}"
        )
