"""The conformance check that every model, built-in or custom, should pass."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from copy import copy
from typing import Any

import numpy as np

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.capabilities import (
    Classifier,
    GenerationConfig,
    LanguageModel,
    Prompt,
    TextEncoder,
    TokenEncoder,
    WordVocabulary,
)
from evalharness.common.arrays import Array, to_dense
from evalharness.common.errors import InputError, NotApplicable
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.loading import resolve_model

_TEXTS = [
    "The cat sat on the mat.",
    "The dog ran to the cat.",
    "A much longer sentence, which makes the others in its batch look short, doesn't it?",
    "cat",
    "  Spaces   and\ta tab, then a café  ",
    "猫坐在垫子上。",
    "qzxv wvkj",
    "",
    " ",
]


def check_adapter(model: object, tolerance: float = 1e-4) -> None:
    """Check each inference capability that a model declares, without the cache. Nothing is fine-tuned.

    Args:
        model: Anything that `load` accepts.
        tolerance: The allowed difference between two outputs, relative to their largest value.

    Raises:
        AssertionError: If the model violates a rule. The message names the rule.
        InputError: If the model cannot be found or prepared.
    """
    with closing(copy(resolve_model(model, RuntimeOptions()).engine)) as engine:
        engine.uses_cache = False
        engine.backend.prepare()
        _require_rule(engine, any(map(engine.has_capability, _CHECKS)), "it should implement an inference capability")
        engine = engine.fit_texts(_TEXTS[:5]) if engine.backend.needs_fit else engine
        try:  # the engine itself rejects a wrong count or shape, and non-finite values
            for capability, check_capability in _CHECKS.items():
                if engine.has_capability(capability):
                    with suppress(NotApplicable):  # a capability can be unsupported by the loaded model
                        check_capability(engine, tolerance)
        except InputError as error:
            raise AssertionError(str(error)) from error


def _check_text_encoder(engine: InferenceEngine, tolerance: float) -> None:
    try:
        engine.embed_texts([""])
    except (InputError, NotApplicable):
        raise
    except Exception as error:
        raise AssertionError(f"{engine.name}: the empty text should produce a vector") from error
    _check_invariance(engine, "vector", lambda texts: to_dense(engine.embed_texts(texts).vectors), _TEXTS, tolerance)


def _check_token_encoder(engine: InferenceEngine, tolerance: float) -> None:
    for text, tokens in zip(_TEXTS, engine.embed_tokens(_TEXTS).values, strict=True):
        starts, ends = tokens.offsets.T
        is_ordered = (starts >= 0).all() and (starts <= ends).all() and (np.diff(starts) >= 0).all()
        _require_rule(
            engine, is_ordered and (ends <= len(text)).all(), f"offsets should be in order and within {text!r}"
        )
        covered_indices = {index for start, end in tokens.offsets for index in range(start, end)}
        letter_indices = {index for index, character in enumerate(text) if character.isascii() and character.isalpha()}
        _require_rule(
            engine,
            tokens.truncated or letter_indices <= covered_indices,
            f"offsets should cover every letter of {text!r}",
        )
        [unbatched_tokens] = engine.embed_tokens([text]).values
        is_equal = np.array_equal(tokens.offsets, unbatched_tokens.offsets)
        is_equal = is_equal and _is_close(to_dense(tokens.vectors), to_dense(unbatched_tokens.vectors), tolerance)
        _require_rule(engine, is_equal, f"the token vectors of {text!r} should not depend on its batch")


def _check_language_model(engine: InferenceEngine, tolerance: float) -> None:
    def compute_scores(prompts: Sequence[Prompt]) -> list[Array]:
        return [response.value for response in engine.score_continuations(prompts).values]

    choices = " yes", " no", " maybe"
    prompts = [Prompt("", (), f"{text}\nAnswer:", choices[: 2 + index % 2]) for index, text in enumerate(_TEXTS)]
    with suppress(NotApplicable):
        engine.generate_texts([prompt._replace(continuations=()) for prompt in prompts[:2]], GenerationConfig(4))
    if engine.backend.is_hosted:  # a server is not deterministic, and each request costs money
        compute_scores(prompts)
    else:
        _check_invariance(engine, "score", compute_scores, prompts, tolerance)


def _check_classifier(engine: InferenceEngine, tolerance: float) -> None:
    is_extractive = engine.backend.get_head_info().type == "question_answering"

    def compute_outputs(rows: Sequence[tuple[str, str]]) -> list[Array]:
        result = engine.find_answer_spans(rows) if is_extractive else engine.compute_logits(rows)
        return [np.array(response.value) for response in result.values]

    rows = [("Who sat on the mat?", text) for text in _TEXTS]
    for (_, passage), (start, end, _) in zip(rows, compute_outputs(rows), strict=True) if is_extractive else ():
        _require_rule(engine, 0 <= start <= end <= len(passage), f"an answer span should be within {passage!r}")
    _check_invariance(engine, "head output", compute_outputs, rows, tolerance)


def _check_vocabulary(engine: InferenceEngine, tolerance: float) -> None:
    words, vectors = engine.backend.get_vocabulary(3)
    _require_rule(
        engine, len(words) == len(vectors) <= 3, "get_vocabulary(3) should return up to 3 words and their vectors"
    )


_CHECKS = {
    TextEncoder: _check_text_encoder,
    TokenEncoder: _check_token_encoder,
    LanguageModel: _check_language_model,
    Classifier: _check_classifier,
    WordVocabulary: _check_vocabulary,
}


def _check_invariance(
    engine: InferenceEngine,
    output_name: str,
    compute_outputs: Callable[[Any], Any],
    requests: list[Any],
    tolerance: float,
) -> None:
    expected = np.concatenate(compute_outputs(requests))
    outputs_by_rule = {
        f"the same input should produce the same {output_name} every time": compute_outputs(requests),
        f"a {output_name} should not depend on the order of the inputs": compute_outputs(requests[::-1])[::-1],
        f"a {output_name} should not depend on its batch": [compute_outputs([request])[0] for request in requests],
    }
    for rule, outputs in outputs_by_rule.items():
        _require_rule(engine, _is_close(expected, np.concatenate(outputs), tolerance), rule)


def _is_close(expected: Array, actual: Array, tolerance: float) -> bool:
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return expected.shape == actual.shape and np.allclose(actual, expected, rtol=0, atol=tolerance * scale)


def _require_rule(engine: InferenceEngine, condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"{engine.name}: {rule}")
