"""sentence-transformers repositories whose pipeline requires the library."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from evalharness.backends.base import Backend
from evalharness.backends.capabilities import Batches, EmbeddingBatch, TextEncoder, TextRole, TokenEncoder, TokenVectors
from evalharness.backends.transformers.backend import TransformerBackend
from evalharness.backends.transformers.encoder import PoolingConfig
from evalharness.backends.transformers.token_batches import group_row_indices
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, NotApplicable

_PIPELINE_BATCH_SIZE = 128
_ACCELERATOR_BATCH_SIZE, _ACCELERATOR_TEXT_LENGTH = 1024, 32  # a batch of longer texts has as many tokens


class SentencePipelineBackend(TransformerBackend):
    """Runs a repository in sentence-transformers, which takes longer to import and to run."""

    libraries = (*TransformerBackend.libraries, "sentence-transformers")
    uses_role = True  # a repository can have different modules or length limits per role
    _has_token_budget = False

    def _resolve_pooling(self) -> PoolingConfig:
        return PoolingConfig(max_length=self.settings.max_length)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"pooling": "as declared", "normalize": "as declared"}

    def _release_weights(self) -> None:
        super()._release_weights()
        vars(self).pop("_pipeline", None)

    @cached_property
    def _pipeline(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from evalharness.backends.devices import choose_device, is_accelerator
        from evalharness.backends.transformers.loading import suppress_transformers_logging

        dtype = self._dtypes.verify_dtype("inference", self.runtime.device)
        source_checkpoint = self._checkpoint.select_by_file("modules.json")
        with suppress_transformers_logging(self._checkpoint):
            self.device = str(choose_device(self.runtime.device))
            options = {
                "device": self.device,
                "model_kwargs": {"dtype": dtype},
                **source_checkpoint.loading_arguments,
            }
            pipeline = SentenceTransformer(source_checkpoint.source, **options)
            if self._pooling.max_length:
                pipeline.max_seq_length = self._pooling.max_length
        _pool_in_float32(pipeline, dtype)
        if self.runtime.batch_size is None and is_accelerator(pipeline.device):
            self.batch_size, self._has_token_budget = _ACCELERATOR_BATCH_SIZE, True
        if self._has_transformer(pipeline):
            # sentence-transformers would initialize missing weights randomly, whereas `load_model` rejects them.
            model = self.load_runner().model
            if self._checkpoint.peft_config:  # the library ignores the adapter's tensors whose names do not match
                if pipeline[0].transformer_task != "feature-extraction":
                    raise InputError(f"{self.name}: merge its adapter; its task is '{pipeline[0].transformer_task}'")
                pipeline[0].model = model
            self._runner = None
        return pipeline

    def _has_transformer(self, pipeline: Any) -> bool:
        return hasattr(pipeline[0], "auto_model") and bool(self._checkpoint.config)

    def load_weights(self, capability: type) -> None:
        if capability in (TextEncoder, TokenEncoder):
            _ = self._pipeline

    def reduce_batch_size(self) -> bool:
        """Reduce the pipeline's batch size, and the token budget of token vectors."""
        return Backend.reduce_batch_size(self) | super().reduce_batch_size()

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        from evalharness.backends.devices import copy_to_host

        for (row_indices, is_truncated), vectors in copy_to_host(self._run_pipeline(texts, role)):
            yield row_indices, EmbeddingBatch(vectors, is_truncated.tolist())

    def _run_pipeline(self, texts: list[str], role: TextRole) -> Iterator[tuple[tuple[Array, Array], Any]]:
        """Yield the indices and truncation flags of each group of `texts`, and its vectors on the device."""
        from evalharness.backends.devices import is_accelerator

        # The arguments that `encode_query` and `encode_document` pass to `encode`.
        arguments = {"prompt": self.prefixes.get(role, "")} | ({"task": role} if role else {})
        encode_group = partial(self._pipeline.encode, show_progress_bar=False, convert_to_tensor=True, **arguments)
        group_size = max(_PIPELINE_BATCH_SIZE, self.batch_size if is_accelerator(self._pipeline.device) else 0)
        for row_indices in map(np.array, group_row_indices([(text,) for text in texts], group_size)):
            group_ids, is_truncated, width = self._inspect_tokens([texts[index] for index in row_indices], arguments)
            batch_size = self.batch_size
            if self._has_token_budget and width > _ACCELERATOR_TEXT_LENGTH:
                batch_size = batch_size * _ACCELERATOR_TEXT_LENGTH // width or 1
            for mask in (group_ids == group_id for group_id in np.unique(group_ids)):
                vectors = encode_group([texts[index] for index in row_indices[mask]], batch_size=batch_size)
                yield (row_indices[mask], is_truncated[mask]), vectors.float()

    def _inspect_tokens(self, texts: list[str], arguments: dict[str, str]) -> tuple[Array, Array, int]:
        """Return a group ID shared by those of `texts` that can be batched, truncation flags, and the padded length."""
        group_ids, is_truncated = np.zeros(len(texts), int), np.zeros(len(texts), bool)
        features = self._pipeline.preprocess(texts, **arguments)
        if "modality" not in features or (mask := features.get("attention_mask")) is None or not mask.numel():
            return group_ids, is_truncated, 0  # not a transformer's input
        lengths = mask.sum(dim=1).numpy()
        if not mask[:, 0].all():  # left padding shifts absolute positions, so only equal lengths share a batch
            group_ids = lengths
        text_options = {"max_length": mask.shape[1] + 1}
        extended_features = self._pipeline.preprocess(texts, processing_kwargs={"text": text_options}, **arguments)
        return group_ids, extended_features["attention_mask"].sum(dim=1).numpy() > lengths, mask.shape[1]

    def encode_tokens(self, texts: list[str]) -> Batches[list[TokenVectors]]:
        if not self._has_transformer(self._pipeline):
            raise NotApplicable(f"{self.name} has no token vectors")
        return super().encode_tokens(texts)


def _pool_in_float32(modules: Iterable[Any], dtype: str) -> None:
    """Convert the outputs of each transformer in `modules` to float32, in which the other modules then compute."""
    import torch
    from accelerate.utils import convert_to_fp32
    from transformers import PreTrainedModel

    for module in modules:
        if routes := getattr(module, "sub_modules", None):
            for route in routes.values():
                _pool_in_float32(route, dtype)
        elif any(isinstance(child, PreTrainedModel) for child in module.modules()):
            module.register_forward_hook(lambda module, inputs, features: convert_to_fp32(features))
        else:  # the library does not convert static embeddings to `dtype`
            module.to(getattr(torch, dtype)).float()
