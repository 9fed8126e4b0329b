"""Loads a checkpoint's tokenizer and model, and rejects missing weights."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import transformers
from transformers import logging

from evalharness.backends.transformers import peft_loading
from evalharness.backends.transformers.checkpoint import TOKENIZER_FILES, Checkpoint, ModelType
from evalharness.backends.transformers.kernels import use_fast_kernels
from evalharness.backends.transformers.layouts import get_position_padding_index, has_parameter
from evalharness.backends.transformers.long_context_patches import patch_long_context_model
from evalharness.common.errors import InputError, ModelLoadError, format_error

_HEAD_MODULES = "classifier|pre_classifier|score|qa_outputs|qa_classifier|classification_head|logits_proj"
_HEAD_PATTERN, _POOLER_PATTERN = rf"^({_HEAD_MODULES}|sequence_summary)\.", r"(^|\.)pooler\."
_CORRUPTION_ERRORS = ("SafetensorError", "JSONDecodeError", "UnpicklingError")
_DEFAULT_MAX_LENGTH = 2048
_READER_MAX_LENGTH = 384  # the sequence length of SQuAD training


@contextmanager
def suppress_transformers_logging(checkpoint: Checkpoint) -> Iterator[None]:
    """Hide transformers' logs and progress bars, and convert any error to a one-line `ModelLoadError`."""
    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        reason = format_error(error)
        if "trust_remote_code" in str(error) and not checkpoint.trust_remote_code:
            reason = "it contains custom code; to run that code, append ,trust_remote_code=true to the model name"
        if checkpoint.commit and type(error).__name__ in _CORRUPTION_ERRORS:
            reason += f". Its download may be corrupt; delete it with 'hf cache rm model/{checkpoint.source}'"
        raise ModelLoadError(f"cannot load {checkpoint.source}: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    source_checkpoint, config = checkpoint.select_by_file(*TOKENIZER_FILES), _load_config(checkpoint)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        source_checkpoint.source, config=config, **source_checkpoint.loading_arguments
    )
    # Without tokenizer files, transformers creates a tokenizer that has only special tokens.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 2:
        raise InputError("it has no tokenizer files; save the tokenizer in the model's directory")
    return tokenizer


def load_model(checkpoint: Checkpoint, model_type: ModelType, device: Any, dtype: str, labels: list[str] | None) -> Any:
    """Load `checkpoint`, with an untrained head if there are `labels`. The `device` "auto" shards it across devices."""
    config, is_encoder = _load_config(checkpoint), model_type == "encoder"
    auto_class = _get_auto_class(model_type, config)
    if type(config) not in auto_class._model_mapping and not hasattr(config, "auto_map"):
        raise InputError(f"transformers has no {model_type} class for the model type '{config.model_type}'")
    load_weights = partial(_load_weights, checkpoint, config, device, dtype)
    if not checkpoint.peft_config:
        model, missing_weights = load_weights(auto_class, labels)
    else:
        trained_class = peft_loading.find_trained_class(checkpoint, config, auto_class)
        model, missing_weights = load_weights(trained_class, None)
        wrapper = peft_loading.apply_peft_adapter(model, checkpoint, missing_weights)
        if labels or (not is_encoder and trained_class is not auto_class):
            source_missing_weights = list(missing_weights.values())
            model, missing_weights = load_weights(auto_class, labels)
            peft_loading.copy_merged_weights(wrapper, model, source_missing_weights)
    module = _get_text_encoder(model) if is_encoder else model
    if not has_parameter(module, "input_ids") and module.main_input_name != "input_ids":
        raise InputError(f"it is not a text model: its input is '{module.main_input_name}'")
    # transformers initializes missing weights randomly. An encoder's pooler is never used.
    optional_pattern = f"{_HEAD_PATTERN}|{_POOLER_PATTERN}" if labels else _POOLER_PATTERN if is_encoder else "^$"
    required_ids = {id(weights) for name, weights in module.named_parameters() if not re.search(optional_pattern, name)}
    if missing_names := sorted(name for name, weights in missing_weights.items() if id(weights) in required_ids):
        raise InputError(
            f"the checkpoint is missing {len(missing_names)} of the model's weights, such as {missing_names[0]}"
        )
    for name, weights in model.named_parameters() if labels else ():  # a saved head was trained on other labels
        if re.search(_HEAD_PATTERN, name) and (weights.ndim > 1 or name.endswith("bias")):
            weights.data.normal_(std=0.02 * (weights.ndim > 1))
    if model_type == "classifier" and getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = -1  # GPT-2 requires `pad_token_id` even for an unpadded batch
    if hasattr(config, "attn_type"):  # XLNet creates its attention weights in float32, whatever the requested dtype
        module.to(module.get_input_embeddings().weight.dtype)
    # Hooks that move tensors between devices belong to the original modules, and peft's layers inspect their types.
    if not hasattr(model, "_hf_hook") and not hasattr(model, "peft_config"):
        use_fast_kernels(module)
    patch_long_context_model(module)
    return module.eval()


def _load_config(checkpoint: Checkpoint) -> Any:
    source_checkpoint = checkpoint.select_by_file("config.json")
    config = transformers.AutoConfig.from_pretrained(source_checkpoint.source, **source_checkpoint.loading_arguments)
    config.use_cache = False
    if checkpoint.peft_config and (labels := checkpoint.config.get("id2label")):
        _set_labels(config, [labels[key] for key in sorted(labels, key=int)])
    return config


def _set_labels(config: Any, labels: list[str]) -> None:
    config.id2label, config.label2id = dict(enumerate(labels)), {name: index for index, name in enumerate(labels)}


def _load_weights(
    checkpoint: Checkpoint, config: Any, device: Any, dtype: str, auto_class: Any, new_labels: list[str] | None
) -> tuple[Any, dict[str, Any]]:
    """Return the model without any peft adapter, and its randomly initialized parameters by name."""
    config = copy.deepcopy(config)
    if new_labels:
        _set_labels(config, new_labels)
        config.problem_type = None
    if auto_class is transformers.AutoModelForTextEncoding:
        config.is_encoder_decoder = False  # T5Gemma's encoder-only class requires it
    with peft_loading.open_base_weights(checkpoint) as (source, arguments):
        model, loading_info = auto_class.from_pretrained(
            source,
            config=config,
            dtype=dtype,
            device_map=device,
            output_loading_info=True,
            ignore_mismatched_sizes=bool(new_labels or checkpoint.peft_config),  # both can replace the head
            **arguments,
        )
    parameters = dict(model.named_parameters(remove_duplicate=False))
    missing_names = [*loading_info["missing_keys"], *(name for name, *_ in loading_info["mismatched_keys"])]
    return model, {name: parameters[name] for name in missing_names if name in parameters}


def _get_text_encoder(model: Any) -> Any:
    if hasattr(model, "text_model") and hasattr(model, "text_projection"):  # CLIP and similar models
        model.text_model.projection = model.text_projection
        return model.text_model
    if hasattr(model, "peft_config"):  # loaded with the head that its adapter was trained with
        model = model.base_model
    return model.get_encoder() if model.config.is_encoder_decoder else model


def _get_auto_class(model_type: ModelType, config: Any) -> Any:
    if model_type == "classifier":
        return transformers.AutoModelForSequenceClassification
    if model_type == "reader":
        return transformers.AutoModelForQuestionAnswering
    if model_type == "encoder":
        has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING and not hasattr(config, "auto_map")
        return transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    # Some multimodal models, such as Mistral3, have no text-only class, but accept text-only input.
    is_multimodal = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_multimodal and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def get_max_length(model: Any, tokenizer: Any, model_type: ModelType, max_length: int | None, clamp: bool) -> int:
    """Return the token limit. A `max_length` above the model's position count is an error, unless `clamp` is set."""
    max_positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    if (padding_index := get_position_padding_index(model)) is not None:
        max_positions -= padding_index + 1  # RoBERTa's positions start after `padding_index`
    if has_task_head := model_type in ("classifier", "reader"):
        max_length = max_length or getattr(model.config, "finetuned_max_length", None)
    if max_length is None:
        defaults = {"language model": max_positions, "reader": _READER_MAX_LENGTH}
        limits = max_positions, defaults.get(model_type, tokenizer.model_max_length)
        return int(min((limit for limit in limits if 0 < limit < 10**9), default=_DEFAULT_MAX_LENGTH))
    if 0 < max_positions < max_length:
        if clamp:
            return int(max_positions)
        raise InputError(f"max_length is {max_length}, but the model has {max_positions} positions")
    if max_length <= tokenizer.num_special_tokens_to_add(pair=has_task_head) + 1:
        raise InputError(f"max_length is {max_length}, which leaves no tokens for the text; increase it")
    return max_length
