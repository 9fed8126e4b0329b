"""One method per capability, which deduplicates its requests and derives their cache key."""

import json
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np

from evalharness.backends import response_parsing
from evalharness.backends.base import Backend, is_builtin
from evalharness.backends.capabilities import (
    AnswerSpan,
    ChatModel,
    Fittable,
    GenerationConfig,
    LanguageModel,
    Prompt,
    Response,
    TextRole,
    TokenVectors,
)
from evalharness.backends.finetuning import Hyperparameters, TrainingSet
from evalharness.backends.registry import compute_plugin_revision
from evalharness.common.arrays import Array, find_distinct
from evalharness.common.code_digest import compute_code_digest
from evalharness.common.digests import compute_digest, get_library_versions
from evalharness.common.errors import InputError, ModelLoadError
from evalharness.common.files import get_cache_directory
from evalharness.inference import distributed, operations
from evalharness.inference.executor import RequestExecutor
from evalharness.inference.operations import OPERATIONS, EmbeddingResult, InferenceResult, build_result, validate_texts
from evalharness.inference.stats import InferenceStats

_DEFAULT_CONFIG = GenerationConfig()


class InferenceEngine(RequestExecutor):
    """Runs a back end. A request raises `NotApplicable` for an absent capability, and `InputError` for invalid output.

    Args:
        backend: The back end to run.

    Attributes:
        backend: The back end.
        name: The model's name in messages.
        uses_cache: Whether outputs may be read from and written to the cache.
        owns_backend: Whether `close` closes the back end. It is False if the caller may use it again.
    """

    uses_cache, owns_backend = True, False
    _lineage: str | None = ""  # a hash of a plug-in's parent and training; None if that parent has no revision

    @property
    def layer_count(self) -> int:
        return self.backend.layer_count

    @property
    def fingerprint(self) -> str | None:
        """A hash that changes whenever the outputs may, or None if the weights or code cannot be identified."""
        return self._get_fingerprint()

    def has_capability(self, capability: type) -> bool:
        """Check for a capability, without loading weights.

        Args:
            capability: A protocol, such as `TextEncoder`.

        Returns:
            Whether the model supports it.
        """
        capabilities = self.backend.get_capabilities()
        return capability in capabilities or (capability is LanguageModel and ChatModel in capabilities)

    def embed_texts(
        self, texts: Iterable[str], role: TextRole = None, *, use_cache: bool = True, deduplicate: bool = True
    ) -> EmbeddingResult:
        """Compute one vector per text.

        Args:
            texts: The texts to encode.
            role: The texts' role in retrieval, which selects their prefix.
            use_cache: Whether to read and write the cache.
            deduplicate: Whether equal texts share a row.

        Returns:
            The vectors, and each text's row index.
        """
        keys = validate_texts(texts)
        if not keys:
            vectors = self.embed_texts([""], use_cache=False).vectors
            return EmbeddingResult(vectors[:0], np.zeros(0, np.int64), InferenceStats())
        keys, row_indices = find_distinct(keys) if deduplicate else (keys, np.arange(len(keys)))
        prefix = self.backend.prefixes.get(role, "")
        # An empty text is not prefixed, so that its vector stays zero.
        requests = [text and prefix + text for text in keys] if prefix and not self.backend.applies_prefixes else keys
        cache_key = self._get_cache_key() if use_cache else None
        if cache_key and (variant := f"{role}:{prefix}" if self.backend.uses_role else prefix):
            cache_key = compute_digest(cache_key, variant)
        collector, stats = self._run_requests("encode_texts", requests, keys, cache_key, role)
        stats += InferenceStats(text_count=len(keys), **collector.counts)
        return EmbeddingResult(collector.get_vectors(), row_indices, stats)

    def embed_tokens(self, texts: Iterable[str], *, use_cache: bool = True) -> InferenceResult[TokenVectors]:
        """Compute one vector per token.

        Args:
            texts: The texts to encode.
            use_cache: Whether to read and write the cache.

        Returns:
            Each text's token vectors. The counts cover the distinct texts.
        """
        keys, indices = find_distinct(validate_texts(texts))
        cache_key = self._get_cache_key("encode_tokens") if use_cache else None
        collector, stats = self._run_requests("encode_tokens", keys, keys, cache_key)
        truncated_count = sum(tokens.truncated for tokens in collector.values)
        stats += InferenceStats(text_count=len(keys), truncated_count=truncated_count)
        return InferenceResult([collector.values[index] for index in indices.tolist()], stats)

    def score_continuations(self, prompts: Sequence[Prompt]) -> InferenceResult[Response[Array]]:
        """Score each prompt's continuations.

        Args:
            prompts: The prompts, with their continuations.

        Returns:
            For each prompt, one log-likelihood per continuation.
        """
        operations.validate_continuations(prompts)
        is_chat = self.has_capability(ChatModel)
        method_name, arguments = ("generate_replies", [_DEFAULT_CONFIG]) if is_chat else ("score_continuations", [])
        requests, keys, indices = _deduplicate_requests(
            map(response_parsing.add_instruction, prompts) if is_chat else prompts
        )
        collector, stats = self._run_requests(method_name, requests, keys, self._get_cache_key(method_name), *arguments)
        responses = (collector.values[index] for index in indices)
        return build_result(map(response_parsing.parse_scores, responses, prompts) if is_chat else responses, stats)

    def generate_texts(
        self, prompts: Sequence[Prompt], config: GenerationConfig = _DEFAULT_CONFIG
    ) -> InferenceResult[Response[str]]:
        """Decode each prompt greedily.

        Args:
            prompts: The prompts to continue.
            config: The token limit and the stop sequences.

        Returns:
            Each prompt's continuation, up to the first stop sequence.
        """
        is_chat, config = self.has_capability(ChatModel), operations.validate_generation_config(config)
        method_name = "generate_replies" if is_chat else "generate_texts"
        requests, keys, indices = _deduplicate_requests(
            map(response_parsing.add_instruction, prompts) if is_chat else prompts
        )
        if (cache_key := self._get_cache_key(method_name)) and config != _DEFAULT_CONFIG:
            cache_key += f"-{compute_digest(config)}"
        collector, stats = self._run_requests(method_name, requests, keys, cache_key, config)
        parse_response = response_parsing.parse_reply if is_chat else response_parsing.truncate_at_stop
        return build_result((parse_response(collector.values[index], config.stop) for index in indices), stats)

    def compute_logits(self, rows: Sequence[Sequence[str]]) -> InferenceResult[Response[Array]]:
        """Apply a classification, regression or multiple-choice head.

        Args:
            rows: The inputs, each one text or a pair.

        Returns:
            Each row's logits.
        """
        requests, keys, indices = _deduplicate_requests(rows)
        collector, stats = self._run_requests("compute_logits", requests, keys, self._get_cache_key("compute_logits"))
        return build_result((collector.values[index] for index in indices), stats)

    def find_answer_spans(self, rows: Sequence[Sequence[str]]) -> InferenceResult[Response[AnswerSpan]]:
        """Apply a question-answering head.

        Args:
            rows: The (question, passage) pairs.

        Returns:
            Each row's best span.
        """
        (requests, keys, indices), cache_key = _deduplicate_requests(rows), self._get_cache_key("find_answer_spans")
        collector, stats = self._run_requests("find_answer_spans", requests, keys, cache_key)
        return build_result((collector.values[index] for index in indices), stats)

    def fit_texts(self, texts: Iterable[str]) -> Self:
        """Fit a copy of the model.

        Args:
            texts: The unlabelled texts to fit on.

        Returns:
            A new engine.

        Raises:
            InputError: If the model is not `Fittable`.
        """
        if not self.has_capability(Fittable):
            raise InputError(f"{self.name} does not support fitting")
        texts = validate_texts(texts)
        engine = self._derive_engine(self.backend.fit_texts(texts), "fit_texts", texts)
        engine.backend.needs_fit, engine.backend.prefixes = False, self.backend.prefixes
        return engine

    def finetune_model(self, training_set: TrainingSet, hyperparameters: Hyperparameters) -> tuple[Self, Path]:
        """Fine-tune a copy of the model, resuming from `get_checkpoint_path`.

        Args:
            training_set: The examples and the head type.
            hyperparameters: The hyperparameters of this run.

        Returns:
            A new engine, and its model directory.

        Raises:
            InputError: If the model has no such head, or training diverges.
        """
        try:
            return distributed.call_replicas(self, "_finetune_replica", training_set, hyperparameters)[0]
        except ModelLoadError as error:  # only this head type may be unsupported, so other tasks continue
            raise InputError(str(error)) from error

    # The file that `finetune_model` resumes from, or None without a fingerprint. The caller deletes it.
    def get_checkpoint_path(self, training_set: TrainingSet, hyperparameters: Hyperparameters) -> Path | None:
        if (fingerprint := self.fingerprint) is None:
            return None
        key = compute_digest(fingerprint, self.backend.get_finetuning_settings(), training_set, hyperparameters)
        return get_cache_directory() / "finetuning" / f"{key}.pt"

    def require_identical_replicas(self) -> None:
        is_shared = distributed.get_engine_id(self) is not None
        if is_shared and len(set(distributed.call_replicas(self, "_get_fingerprint"))) > 1:
            raise ModelLoadError(f"{self.name} has different weights, settings, dtype or libraries in another process")

    def close(self) -> None:
        """Release the model in every process."""
        distributed.call_replicas(self, "_close_replica")

    def _close_replica(self) -> None:
        distributed.release_engine(self)
        if self.owns_backend:
            self.backend.close()

    def _finetune_replica(self, *arguments: Any) -> tuple[Self, Path] | None:
        is_distributed, is_worker = distributed.get_engine_id(self) is not None, distributed.get_rank() > 0
        checkpoint_path = None if is_worker else self.get_checkpoint_path(*arguments)
        backend, model_directory = self.backend.finetune_model(*arguments, checkpoint_path, is_distributed)
        engine = self._derive_engine(backend, "finetune_model", self.backend.get_finetuning_settings(), *arguments)
        if is_distributed:
            distributed.register_engines([engine])
        return None if is_worker else (engine, model_directory)

    def _derive_engine(self, backend: object, method_name: str, *training_inputs: Any) -> Self:
        if not isinstance(backend, Backend) or backend is self.backend:
            raise InputError(f"{self.name}: {method_name} should return a new back end")
        engine = copy(self)
        engine.backend, engine.owns_backend, engine._lineage, backend.name = backend, True, "", self.name
        if not is_builtin(type(backend)):  # its revision and settings may reflect neither its parent nor its training
            engine._lineage = (fingerprint := self.fingerprint) and compute_digest(fingerprint, *training_inputs)
        return engine

    def _get_fingerprint(self) -> str | None:
        backend = self.backend
        if self._lineage is None or (fingerprint := backend.get_fingerprint()) is None:
            return None
        if plugin_types := [cls for cls in type(backend).__mro__ if issubclass(cls, Backend) and not is_builtin(cls)]:
            if None in (code_revisions := list(map(compute_plugin_revision, plugin_types))):
                return None
            fingerprint = compute_digest(fingerprint, backend.source, code_revisions, self._lineage)
        if backend.is_hosted:
            return fingerprint
        code_digest = compute_code_digest("evalharness.backends", "evalharness.inference", "evalharness.common")
        return compute_digest(fingerprint, code_digest, get_library_versions(*backend.libraries))

    def _get_cache_key(self, method_name: str | None = None) -> str | None:
        fingerprint = self.fingerprint if self.uses_cache and self.backend.is_cacheable else None
        return f"{fingerprint}-{OPERATIONS[method_name].label}" if fingerprint and method_name else fingerprint


def _deduplicate_requests[T](requests: Iterable[T]) -> tuple[list[T], list[str], list[int]]:
    """Return the distinct `requests`, their cache keys, and each request's index among them."""
    request_list = list(requests)
    keys = list(map(json.dumps, request_list))
    distinct_keys, indices = find_distinct(keys)
    return list(dict(zip(keys, request_list, strict=True)).values()), distinct_keys, indices.tolist()
