"""The back-end methods that the engine calls, and the types that it returns."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evalharness.backends.capabilities import (
    ChatModel,
    Classifier,
    GenerationConfig,
    LanguageModel,
    Prompt,
    Response,
    TextEncoder,
    TokenEncoder,
)
from evalharness.common import size_limits
from evalharness.common.arrays import Array, Vectors
from evalharness.common.errors import InputError
from evalharness.inference import collectors
from evalharness.inference.stats import InferenceStats


class Operation(NamedTuple):
    capability: type
    collector_type: type[Any]
    label: str  # used in progress bars and in cache file names, which must not change for hosted models
    description: str  # shown in the error for a model without the capability


OPERATIONS = {  # keyed by the name of the back end's method
    "encode_texts": Operation(TextEncoder, collectors.EmbeddingCollector, "encoding", "text vectors"),
    "encode_tokens": Operation(TokenEncoder, collectors.TokenCollector, "tokens", "token vectors"),
    "score_continuations": Operation(LanguageModel, collectors.ScoreCollector, "likelihoods", "log-likelihoods"),
    "generate_texts": Operation(LanguageModel, collectors.TextCollector, "replies", "text generation"),
    "generate_replies": Operation(ChatModel, collectors.TextCollector, "replies", "chat interface"),
    "compute_logits": Operation(Classifier, collectors.LogitCollector, "logits", "head with logits"),
    "find_answer_spans": Operation(Classifier, collectors.SpanCollector, "spans", "question-answering head"),
}


class EmbeddingResult(NamedTuple):
    """The vectors of a list of texts.

    Attributes:
        vectors: One row per distinct text.
        row_indices: Each text's row in `vectors`.
        stats: The cost, and the counts over the distinct texts.
    """

    vectors: Vectors
    row_indices: Array
    stats: InferenceStats


class InferenceResult[T](NamedTuple):
    """The outputs for a list of requests.

    Attributes:
        values: One output per request, in request order.
        stats: The cost and the counts.
    """

    values: list[T]
    stats: InferenceStats


def build_result[T](responses: Iterable[Response[T]], costs: InferenceStats) -> InferenceResult[Response[T]]:
    """Return `responses`, with their counts added to `costs`."""
    values = list(responses)
    counts = InferenceStats(
        text_count=len(values),
        truncated_count=sum(response.truncated for response in values),
        dropped_shot_count=sum(response.dropped_shot_count for response in values),
        shortened_prompt_count=sum(response.dropped_shot_count > 0 for response in values),
        unparsed_count=sum(response.unparsed for response in values),
    )
    return InferenceResult(values, costs + counts)


def validate_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError("expected a list of texts, but got one string; pass [text]")
    text_list = list(texts)
    if not all(issubclass(text_type, str) for text_type in set(map(type, text_list))):
        index = next(index for index, text in enumerate(text_list) if not isinstance(text, str))
        raise InputError(f"texts[{index}] should be a string, but is {text_list[index]!r}")
    size_limits.TEXT.validate_size(max(map(len, text_list), default=0), "a text")
    return text_list


def validate_continuations(prompts: Sequence[Prompt]) -> None:
    for index, prompt in enumerate(prompts):
        if isinstance(prompt.continuations, str) or not len(prompt.continuations):
            expected = "should be a non-empty list of strings"
            raise InputError(f"prompts[{index}].continuations {expected}, but is {prompt.continuations!r:.80}")


def validate_generation_config(config: GenerationConfig) -> GenerationConfig:
    """Return `config` with a tuple of stop sequences. A single string is one sequence."""
    if not isinstance(config.max_new_tokens, int | np.integer) or config.max_new_tokens < 1:
        raise InputError(f"max_new_tokens={config.max_new_tokens!r} should be a positive integer")
    stop = (config.stop,) if isinstance(config.stop, str) else tuple(config.stop)
    if not all(text and isinstance(text, str) for text in stop):
        raise InputError(f"stop={config.stop!r} should contain only non-empty strings")
    return GenerationConfig(int(config.max_new_tokens), stop)


def unpack_batch(batch: Any, request_indices: Array, method_label: str) -> tuple[Array, Any]:
    """Split `batch`, whose indices refer to `request_indices`, into its request indices and its outputs."""
    is_pair = isinstance(batch, tuple) and len(batch) == 2
    indices = np.asarray(batch[0] if is_pair else None)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise InputError(f"{method_label} should yield (indices, outputs) pairs, where indices is a list of integers")
    if indices.size and not 0 <= indices.min() <= indices.max() < len(request_indices):
        raise InputError(f"{method_label} yielded an index outside 0 to {len(request_indices) - 1}")
    return request_indices[indices.astype(np.int64, copy=False)], batch[1]
