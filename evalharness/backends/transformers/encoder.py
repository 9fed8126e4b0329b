"""Text vectors pooled from one layer of a transformer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from evalharness.backends import capabilities
from evalharness.backends.base import Backend, RuntimeOptions, Similarity, validate_layer
from evalharness.backends.capabilities import Batches, EmbeddingBatch, TextRole, TokenVectors
from evalharness.backends.transformers import head
from evalharness.backends.transformers.checkpoint import Checkpoint, ModelType
from evalharness.backends.transformers.declaration import get_bi_encoder_mismatch, read_declaration
from evalharness.backends.transformers.dtypes import DtypeRole, DtypeSelector
from evalharness.backends.transformers.finetuner import FinetuningSettings
from evalharness.backends.transformers.sliding_windows import WindowOutputs, run_windows
from evalharness.backends.transformers.token_batches import TokenBatch
from evalharness.common.arrays import Array, normalize_rows
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError, ModelLoadError, NotApplicable, build_unknown_name_error
from evalharness.common.schema import LabelMap, Layer, validate_schema

if TYPE_CHECKING:
    from evalharness.backends.transformers.model_runner import ModelRunner


class TransformerSettings(FinetuningSettings):
    pooling: Literal["mean", "cls", "first", "last", "max"] | None = None
    layer: Layer = -1
    max_length: PositiveInt | None = None
    chunks: bool = False
    text_prefix: str | None = None
    chat: bool = False
    label_map: LabelMap = Field(default_factory=dict)
    revision: str | None = None
    trust_remote_code: bool = False


@dataclass(frozen=True)
class PoolingConfig:
    pooling: str = "mean"
    layer: int | str = -1
    max_length: int | None = None
    normalize: bool = False


def find_checkpoint(source: str, settings: dict[str, Any]) -> Checkpoint:
    """Locate `source`. Call this before validating `settings`, which are all unknown for a mistyped preset name."""
    location_settings = {key: settings[key] for key in settings.keys() & {"revision", "trust_remote_code"}}
    location = validate_schema(TransformerSettings, location_settings, source)
    return Checkpoint.from_source(source, location.revision, location.trust_remote_code)


class TransformerEncoderBackend(Backend):
    settings_type = TransformerSettings
    settings: TransformerSettings
    description = "A transformers model"
    libraries: tuple[str, ...] = ("transformers", "tokenizers", "torch")
    needs_source = has_content_revision = applies_prefixes = True
    uses_role = False

    def __init__(
        self, source: str, settings: dict[str, Any], runtime: RuntimeOptions, checkpoint: Checkpoint | None = None
    ) -> None:
        self._checkpoint = checkpoint = checkpoint or find_checkpoint(source, settings)
        super().__init__(source, settings, runtime)
        self._declaration = read_declaration(checkpoint)
        self._pooling = self._resolve_pooling()
        self._head_info = head.read_head_info(checkpoint, self.settings.label_map)
        self._runner: ModelRunner | None = None
        self._dtypes = DtypeSelector.from_option(checkpoint, runtime.dtype)
        self.prefixes = self._declaration.prompts
        if self.settings.text_prefix is not None:  # the command line strips the trailing space, so append it
            self.prefixes = {**self.prefixes, None: f"{self.settings.text_prefix.rstrip()} ".lstrip()}
        self.has_finetuning_settings = bool(self.settings.model_fields_set & FinetuningSettings.model_fields.keys())
        self.embedding_only_settings = sorted(self.settings.model_fields_set & {"pooling", "layer", "chunks"})
        labels = self._head_info.labels if self._head_info else []
        for label in self.settings.label_map:
            if label not in labels:
                error = build_unknown_name_error("label", label, labels, "" if labels else "The model has no labels")
                raise InputError(f"{checkpoint.source}: {error}")

    def _resolve_pooling(self) -> PoolingConfig:
        declaration, settings = self._declaration, self.settings
        pooling = "mean" if declaration.pooling == "projection" and settings.layer != -1 else declaration.pooling
        max_length = settings.max_length or declaration.max_length
        return PoolingConfig(settings.pooling or pooling, settings.layer, max_length, declaration.normalize)

    def get_revision(self) -> str:
        return self._checkpoint.revision

    def get_settings(self) -> dict[str, Any]:
        setting_names = {"chunks", "text_prefix", "chat", "label_map", *FinetuningSettings.model_fields}
        other_settings = self.settings.model_dump(include=setting_names, exclude_defaults=True)
        return asdict(self._pooling) | other_settings | {"dtype": self._resolve_dtype("inference")}

    def _resolve_dtype(self, role: DtypeRole) -> str:
        return self._dtypes.resolve_dtype(role, self.runtime.device)

    def request_dtypes(self, dtypes: Mapping[DtypeRole, str]) -> None:
        """Use `dtypes` instead of the defaults, and release any weights that were loaded in another dtype."""
        loaded_dtype = self._dtypes.resolved_dtypes.get("inference")
        self._dtypes = DtypeSelector(self._checkpoint, {**self._dtypes.requested_dtypes, **dtypes})
        if loaded_dtype and loaded_dtype != self._resolve_dtype("inference"):
            self._release_weights()

    def _release_weights(self) -> None:
        self._runner = None

    def get_fingerprint(self) -> str | None:
        # `get_settings` omits whether `pooling` was set, which affects `get_similarity` and the pooling of prefixes.
        return compute_digest(super().get_fingerprint(), self.settings.pooling is None)

    def get_similarity(self, for_retrieval: bool = False) -> Similarity:
        if self.settings.pooling is None and (mismatch := get_bi_encoder_mismatch(self._checkpoint, for_retrieval)):
            hint = "use --protocol head, or " if self._head_info and not for_retrieval else ""
            raise NotApplicable(
                f"it is {mismatch}, not a bi-encoder; {hint}add ,pooling=mean to its name to compare pooled vectors"
            )
        return self._declaration.similarity

    @property
    def _depth(self) -> int | None:
        config = self._checkpoint.config.get("encoder") or self._checkpoint.config  # T5Gemma nests its encoder's config
        config = config.get("text_config") or config
        # A seq2seq config has two depths, so the encoder's key comes first.
        depth_keys = ("encoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers")
        return next((config[key] for key in depth_keys if isinstance(config.get(key), int)), None)

    @cached_property
    def layer_count(self) -> int:  # type: ignore[override]
        if self._pooling.layer != "all":
            return 1
        return 1 + (self._depth or self.load_runner().model.config.num_hidden_layers)

    def prepare(self) -> None:
        validate_layer(self.name, self._pooling.layer, self._depth, "the embeddings")

    def load_runner(self, model_type: ModelType = "encoder") -> "ModelRunner":
        """Return the runner for `model_type`. Only one runner is in memory at a time."""
        if self._runner is None or self._runner.model_type != model_type:
            self._runner = self._create_runner(model_type, self._dtypes.verify_dtype("inference", self.runtime.device))
            self.device = str(self._runner.device)
        return self._runner

    def load_with_new_head(self, model_type: ModelType, labels: list[str]) -> "ModelRunner":
        """Return a float32 copy of the model, with an untrained head for `labels`."""
        return self._create_runner(model_type, "float32", labels)

    def _create_runner(self, model_type: ModelType, dtype: str, labels: list[str] | None = None) -> "ModelRunner":
        from evalharness.backends.transformers.model_runner import ModelRunner

        self._runner = None
        max_length, is_declared = self._pooling.max_length, self.settings.max_length is None
        runner = ModelRunner(self._checkpoint, model_type, self.runtime, dtype, max_length, labels, is_declared)
        # A quantization method can override the requested dtype.
        if all(str(weights.dtype) != f"torch.{dtype}" for weights in runner.model.parameters()):
            loaded_dtype = str(runner.model.dtype).removeprefix("torch.")
            raise ModelLoadError(f"{self.name} cannot be loaded in {dtype}; pass --dtype {loaded_dtype}")
        return runner

    def reduce_batch_size(self) -> bool:
        if self._runner is None or self._runner.limits.max_tokens == 1:
            return False
        self._runner.limits = self._runner.limits.halve_memory()
        return True

    def load_weights(self, capability: type) -> None:
        if capability in (capabilities.TextEncoder, capabilities.TokenEncoder):
            self.load_runner()
            _ = self._pooled_position

    @cached_property
    def _pooled_position(self) -> int | None:
        if self._pooling.pooling != "cls":
            return {"first": 0, "last": -1}.get(self._pooling.pooling)
        tokenizer = self.load_runner().tokenizer
        token_ids = tokenizer("a")["input_ids"]
        if tokenizer.cls_token_id not in (token_ids[0], token_ids[-1]):
            raise ModelLoadError(f"{self.name} has no CLS token; set pooling=mean, first, last or max")
        return 0 if token_ids[0] == tokenizer.cls_token_id else -1  # XLNet's CLS token is last

    @property
    def _model_options(self) -> dict[str, bool]:
        return {} if self._pooling.layer == -1 else {"output_hidden_states": True}

    def _read_states(self, model: Any, batch: TokenBatch, output: Any) -> Any:
        if self._pooling.layer == -1:
            return output.last_hidden_state.float()
        import torch

        layers = output.hidden_states
        if self._pooling.layer == "all" and len(layers) != self.layer_count:
            raise ModelLoadError(f"{self.name} returned {len(layers)} layers, but its config has {self.layer_count}")
        states = torch.cat(tuple(layers), dim=2) if self._pooling.layer == "all" else layers[self._pooling.layer]
        return states[:, : batch.width].float()  # BigBird and Reformer pad internally

    def _pool_states(self, model: Any, batch: TokenBatch, output: Any, start: int = 0) -> Any:
        from evalharness.backends.transformers.pooling import pool_states

        if self._pooling.pooling == "projection":
            return model.projection(output.pooler_output)
        pooling = self._pooling.pooling if self._pooled_position is None else ("first", "last")[self._pooled_position]
        return pool_states(self._read_states(model, batch, output), batch.lengths, start, pooling)

    def _normalize_vectors(self, vectors: Array) -> Array:
        layer_vectors = vectors.reshape(len(vectors) * self.layer_count, -1)
        return normalize_rows(layer_vectors).reshape(len(vectors), -1) if self._pooling.normalize else vectors

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        """Yield the vectors of `texts`. As in sentence-transformers, the prefix of `role` applies to empty texts."""

        def build_batch(batch: TokenBatch, vectors: Array) -> tuple[list[int], EmbeddingBatch]:
            vectors[batch.lengths == 0] = 0
            return batch.keys, EmbeddingBatch(self._normalize_vectors(vectors), batch.truncated)

        runner, prefix = self.load_runner(), self.prefixes.get(role, "")
        pool_states = partial(self._pool_states, start=self._count_unpooled_tokens(prefix))
        if self.settings.chunks:
            rows = [(text,) for text in texts]
            return run_windows(runner, rows, 0, pool_states, self._merge_chunks, prefix, **self._model_options)
        rows = [(prefix + text,) for text in texts]
        batches = runner.select_batcher().tokenize_batches(runner.tokenizer, rows, runner.max_length)
        return starmap(build_batch, runner.run_batches(batches, pool_states, **self._model_options))

    def _count_unpooled_tokens(self, prefix: str) -> int:
        """Count the leading special tokens and the tokens of `prefix`, if `include_prompt: false` excludes them."""
        if self._declaration.include_prompt or self.settings.pooling is not None or not prefix:
            return 0
        tokenizer = self.load_runner().tokenizer
        token_ids = tokenizer(prefix)["input_ids"]
        return len(token_ids) - any(token_id in tokenizer.all_special_ids for token_id in token_ids[-1:])

    def _merge_chunks(self, row_index: int, outputs: WindowOutputs) -> EmbeddingBatch:
        """Pool the window vectors in `outputs`. In a mean, a window's weight is the token count of its center."""
        weights = [len(window.offsets[window.center]) or 1 for window, _ in outputs]
        vectors = np.array([vector * bool(window.inputs["input_ids"]) for window, vector in outputs])
        pooled_vector = vectors.max(axis=0) if self._pooling.pooling == "max" else np.average(vectors, 0, weights)
        return EmbeddingBatch(self._normalize_vectors(pooled_vector[None].astype(np.float32)))

    def encode_tokens(self, texts: list[str]) -> Batches[list[TokenVectors]]:
        def merge_tokens(row_index: int, outputs: WindowOutputs) -> list[TokenVectors]:
            vectors = np.concatenate([states[window.start :][window.center] for window, states in outputs])
            return [TokenVectors(vectors, np.concatenate([window.offsets[window.center] for window, _ in outputs]))]

        rows, prefix = [(text,) for text in texts], self.prefixes.get(None, "")
        return run_windows(self.load_runner(), rows, 0, self._read_states, merge_tokens, prefix, **self._model_options)
