"""The back end for models behind an OpenAI-compatible endpoint."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.backends import capabilities
from evalharness.backends.base import SAMPLE_TEXT, Backend, RuntimeOptions
from evalharness.backends.capabilities import Batches, EmbeddingBatch, GenerationConfig, Prompt, Responses, TextRole
from evalharness.backends.openai import embeddings, language_models
from evalharness.backends.openai.endpoint import Endpoint, HostedSettings
from evalharness.backends.openai.language_models import answer_prompts
from evalharness.common.arrays import Array
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.common.files import get_cache_directory, write_atomically

_SAMPLE_TOLERANCE = 0.01  # relative to the sample's L2 norm


def _hash_sample(sample: str | list[float]) -> str:
    return compute_digest(sample)[:12]


class HostedBackend(Backend):
    settings_type = HostedSettings
    description = "A hosted model"
    device = "hosted"
    is_hosted = needs_source = True
    uses_role = False

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> None:
        if "api_key" in settings:
            raise InputError(f"{source}: store the key in an environment variable, and set key_env=NAME, not api_key")
        super().__init__(source, settings, runtime)
        self._endpoint = Endpoint(source.removeprefix("openai:"), self.settings)
        reason = f"{source} is called through the {self._endpoint.api} API; for vectors, add ,api=embeddings"
        self.unsupported_reasons = {capabilities.TextEncoder: reason}
        if self._endpoint.url != self._endpoint.request_url:
            self.hidden_settings = {"base_url": self._endpoint.url}

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return source.startswith("openai:") and not Path(source).exists()

    def get_capabilities(self) -> frozenset[type]:
        capabilities_by_api = {"embeddings": capabilities.TextEncoder, "chat": capabilities.ChatModel}
        return frozenset([capabilities_by_api.get(self._endpoint.api, capabilities.LanguageModel)])

    def get_settings(self) -> dict[str, Any]:
        overrides = self.settings.model_dump(include={"dimensions", "reasoning", "revision"}, exclude_defaults=True)
        return {"api": self._endpoint.api, "base_url": self._endpoint.url} | overrides

    def get_fingerprint(self) -> str:
        """Hash only what determines a request. Requests are billed, so a code change must not invalidate the cache."""
        return compute_digest(self._endpoint.model, self._revision, self.get_settings())

    def get_revision(self) -> str:
        return self._revision

    def prepare(self) -> None:
        """Send the sample request again: the served model may have changed since this back end's last run."""
        for attribute_name in ("_sample", "_revision"):
            vars(self).pop(attribute_name, None)
        _ = self._revision

    @cached_property
    def _sample(self) -> tuple[str, Array | str]:
        """The served model's name, and its vector, log-probabilities or reply for `SAMPLE_TEXT`."""
        if self._endpoint.api == "embeddings":
            exchange = embeddings.request_vectors(self._endpoint, [SAMPLE_TEXT])
            served_name, [vector] = self._endpoint.run_exchange(exchange)
            return served_name, vector
        return self._endpoint.run_exchange(language_models.request_sample(self._endpoint, SAMPLE_TEXT))

    @cached_property
    def _revision(self) -> str:
        """The served name and a hash of the sample, because a server can change the weights but keep the name."""
        served_name, sample = self._sample
        if isinstance(sample, str):
            return f"{served_name} {_hash_sample(sample)}"
        # Floats vary between identical requests, so reuse the hash of a stored sample within the tolerance.
        cache_key = compute_digest(self._endpoint.model, served_name, self.get_settings())
        directory = get_cache_directory() / "vectors" / cache_key
        for path in sorted(directory.glob("*.f32")):
            stored_sample = np.fromfile(path, np.float32)
            if stored_sample.shape != sample.shape or _hash_sample(stored_sample.tolist()) != path.stem:
                continue  # a different shape, or a corrupt file
            if np.linalg.norm(stored_sample - sample) <= _SAMPLE_TOLERANCE * np.linalg.norm(stored_sample):
                return f"{served_name} {path.stem}"
        with write_atomically(path := directory / f"{_hash_sample(sample.tolist())}.f32") as file:
            file.write(sample.astype(np.float32).tobytes())
        return f"{served_name} {path.stem}"

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        return embeddings.embed_texts(self._endpoint, texts, len(self._sample[1]), self.runtime.batch_size)

    def score_continuations(self, prompts: list[Prompt]) -> Responses[list[float]]:
        return answer_prompts(self._endpoint, prompts, language_models.request_scores)

    def generate_texts(self, prompts: list[Prompt], config: GenerationConfig) -> Responses[str]:
        return answer_prompts(self._endpoint, prompts, partial(language_models.request_text, config=config))

    generate_replies = generate_texts  # `request_text` uses the endpoint's API
