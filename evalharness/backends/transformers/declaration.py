"""Reads a repository's sentence-transformers configuration.

The fast path reproduces the library only for the keys and values listed here. Others require the library.
"""

from dataclasses import dataclass, field
from typing import Any, get_args

from evalharness.backends.base import Similarity
from evalharness.backends.capabilities import TextRole
from evalharness.backends.transformers.checkpoint import Checkpoint

_POOLINGS = {"mean": "mean", "cls": "first", "max": "max", "lasttoken": "last"}
_LEGACY_MODES = {"mean_tokens": "mean", "cls_token": "first", "max_tokens": "max", "lasttoken": "last"}
_POOLINGS |= {f"pooling_mode_{mode}": pooling for mode, pooling in _LEGACY_MODES.items()}
_LEGACY_POOLING_KEYS = [
    f"pooling_mode_{mode}" for mode in (*_LEGACY_MODES, "mean_sqrt_len_tokens", "weightedmean_tokens")
]
_ANY = object()
# For each file, the value that each key may have on the fast path.
_MODULE_KEYS = dict.fromkeys(("idx", "name", "path", "type"), _ANY) | {"kwargs": []}
_TRANSFORMER_KEYS = {
    "max_seq_length": _ANY,
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_POOLING_KEYS = dict.fromkeys(
    ("word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt", *_LEGACY_POOLING_KEYS), _ANY
)
_NORMALIZE_KEYS = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_MODEL_KEYS = dict.fromkeys(("__version__", "prompts", "default_prompt_name", "similarity_fn_name"), _ANY)
_MODEL_KEYS["model_type"] = "SentenceTransformer"


@dataclass(frozen=True)
class Declaration:
    pooling: str = "mean"
    max_length: int | None = None
    normalize: bool = False
    include_prompt: bool = True
    prompts: dict[TextRole, str] = field(default_factory=dict)
    similarity: Similarity = "cosine"
    needs_library: bool = False


def read_declaration(checkpoint: Checkpoint) -> Declaration:
    if not (modules := checkpoint.modules):
        return Declaration("projection" if checkpoint.has_projection else "mean")
    read_file, config = checkpoint.select_by_file("modules.json").read_config_file, checkpoint.config
    module_types = [
        module["type"].rpartition(".")[2] if module["type"].startswith("sentence_transformers.") else ""
        for module in modules
    ]
    module_configs: dict[str, dict[str, Any]] = {
        module_type: read_file(f"{module['path']}/config.json") if module["path"] else {}
        for module_type, module in zip(module_types, modules, strict=True)
    }
    transformer_config, model_config = (
        read_file("sentence_bert_config.json"),
        read_file("config_sentence_transformers.json"),
    )
    pooling_config = module_configs.get("Pooling", {})
    mode = str(
        pooling_config.get("pooling_mode") or "+".join(key for key in _LEGACY_POOLING_KEYS if pooling_config.get(key))
    )
    max_length, max_positions = transformer_config.get("max_seq_length"), config.get("max_position_embeddings") or -1

    is_pooling_only = module_types in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
    is_supported = (
        is_pooling_only
        and transformer_config
        and not modules[0]["path"]
        and mode in _POOLINGS
        and all(_has_supported_values(module, _MODULE_KEYS) for module in modules)
        and _has_supported_values(transformer_config, _TRANSFORMER_KEYS)
        and _has_supported_values(pooling_config, _POOLING_KEYS)
        and _has_supported_values(module_configs.get("Normalize", {}), _NORMALIZE_KEYS)
        and _has_supported_values(model_config, _MODEL_KEYS)
        and not model_config.get("default_prompt_name")
        and not 0 < max_positions < (max_length or 0)  # the library does not clamp max_length
        and not config.get("is_encoder_decoder")
        and "attention_window" not in config  # the library sets no global attention for Longformer
    )
    prompts, similarity = model_config.get("prompts") or {}, model_config.get("similarity_fn_name")
    prompt_names: dict[TextRole, Any] = {"query": "query", "document": "document"}
    prompt_names[None] = model_config.get("default_prompt_name")
    return Declaration(
        pooling=_POOLINGS.get(mode, "mean"),
        max_length=max_length if is_pooling_only else None,
        normalize=is_pooling_only and "Normalize" in module_types,
        include_prompt=pooling_config.get("include_prompt", True),
        prompts={role: prompts.get(name) or "" for role, name in prompt_names.items()},
        similarity=similarity if similarity in get_args(Similarity) else "cosine",
        needs_library=not is_supported,
    )


def _has_supported_values(config: dict[str, Any], allowed_values: dict[str, Any]) -> bool:
    return all(value is None or allowed_values.get(key) in (_ANY, value) for key, value in config.items())


def get_bi_encoder_mismatch(checkpoint: Checkpoint, for_retrieval: bool) -> str | None:
    """Return a description of `checkpoint` if it was not trained as a bi-encoder."""
    config = checkpoint.config
    model_config = checkpoint.select_by_file("modules.json").read_config_file("config_sentence_transformers.json")
    model_type = model_config.get("model_type") or "SentenceTransformer"
    if model_type != "SentenceTransformer":
        return "a cross-encoder" if model_type == "CrossEncoder" else f"a {model_type} model"
    if (similarity := model_config.get("similarity_fn_name")) not in (None, *get_args(Similarity)):
        return f"a model with similarity_fn_name '{similarity}'"
    if checkpoint.modules or not checkpoint.architecture.endswith("ForSequenceClassification"):
        return None
    # A reranker with two labels is indistinguishable from any other classifier.
    is_scorer = len(config.get("id2label") or ()) == 1 and "finetuned_max_length" not in config
    if is_scorer or any(key.startswith(("sbert_ce_", "sentence_transformers")) for key in config):
        return "a cross-encoder"
    return "a sequence classifier or cross-encoder" if for_retrieval else None
