"""Requests to the completions API, which returns log-probabilities, and to the chat API, which returns only text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evalharness.backends.capabilities import GenerationConfig, Prompt, Response, Responses
from evalharness.backends.openai.endpoint import MIN_TRUNCATABLE_LENGTH, Endpoint, Exchange, RequestTooLargeError
from evalharness.backends.response_parsing import remove_reasoning
from evalharness.common.arrays import Array, count_common_prefix
from evalharness.common.errors import InputError

_MAX_REASONING_TOKENS = 8192
_MAX_STOP_SEQUENCES = 4  # the API's limit; the engine applies every stop sequence
_OPEN_QUESTION = "Summarize this text in five words."
# A reasoning model rejects `temperature`, so its reply to an open-ended question is nondeterministic.
_CLOSED_QUESTION = "How many letters does the fourth word of this text have? Reply with digits alone."


def answer_prompts[T](
    endpoint: Endpoint, prompts: list[Prompt], request_value: Callable[[Endpoint, Prompt], Exchange[T]]
) -> Responses[T]:
    def answer_prompt(index: int) -> Exchange[tuple[list[int], list[Response[T]]]]:
        """Shorten the prompt at `index` until the server accepts it: the API does not report its length limit."""
        prompt = candidate = prompts[index]
        while True:
            try:
                value = yield from request_value(endpoint, candidate)
                dropped_shot_count = len(prompt.shots) - len(candidate.shots)
                return [index], [Response(value, dropped_shot_count, candidate.question != prompt.question)]
            except RequestTooLargeError:
                if not candidate.shots and len(candidate.question) < MIN_TRUNCATABLE_LENGTH:
                    raise
                start = 0 if candidate.shots else len(candidate.question) // 10
                candidate = candidate._replace(shots=candidate.shots[:-1], question=candidate.question[start:])

    return endpoint.run_exchanges(map(answer_prompt, range(len(prompts))))


def request_sample(endpoint: Endpoint, text: str) -> Exchange[tuple[str, Array | str]]:
    """Return the served model's name, and the log-probabilities of `text` or a chat reply about it."""
    if endpoint.api == "completions":
        served_name, [log_probs] = yield from _request_log_probs(endpoint, [text])
        return served_name, np.array(log_probs.token_logprobs[1:], np.float32)
    # Replies are compared exactly, so both questions have short answers.
    prompt = Prompt("", (), f"{text}\n\n{_CLOSED_QUESTION if endpoint.settings.reasoning else _OPEN_QUESTION}")
    served_name, reply = yield from _request_reply(endpoint, prompt, GenerationConfig())
    # A reply that ends inside its reasoning has no answer to compare.
    return served_name, remove_reasoning(reply) or reply


def request_scores(endpoint: Endpoint, prompt: Prompt) -> Exchange[list[float]]:
    texts = [prompt.text + continuation for continuation in ("", *prompt.continuations)]
    _, (context, *sequences) = yield from _request_log_probs(endpoint, texts)
    prefix_length = min(count_common_prefix(context.tokens, sequence.tokens) for sequence in sequences)
    return [sum(sequence.token_logprobs[prefix_length:]) for sequence in sequences]


def request_text(endpoint: Endpoint, prompt: Prompt, config: GenerationConfig) -> Exchange[str]:
    if endpoint.api == "chat":
        return (yield from _request_reply(endpoint, prompt, config))[1]
    stop_field = {"stop": list(config.stop[:_MAX_STOP_SEQUENCES])} if config.stop else {}
    response = yield {"prompt": prompt.text, "max_tokens": config.max_new_tokens, "temperature": 0, **stop_field}
    return response.choices[0].text


def _request_reply(endpoint: Endpoint, prompt: Prompt, config: GenerationConfig) -> Exchange[tuple[str, str]]:
    """Return the served model's name, and its reply to `prompt` from the chat API."""
    decoding_fields = {"max_tokens": config.max_new_tokens, "temperature": 0}
    if endpoint.settings.reasoning:  # reasoning models reject `max_tokens` and `temperature`
        decoding_fields = {"max_completion_tokens": _MAX_REASONING_TOKENS}
    response = yield {"messages": prompt.messages, **decoding_fields}
    return str(response.model), response.choices[0].message.content or ""


def _request_log_probs(endpoint: Endpoint, texts: list[str]) -> Exchange[tuple[str, list[Any]]]:
    """Return the served model's name, and the API's `logprobs` object for each of `texts`."""
    try:
        response = yield {"prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}
    except RequestTooLargeError:
        if len(texts) == 1:
            raise
        # The limit may be on the request, so split `texts` before the caller shortens the prompt.
        served_name, second_half = yield from _request_log_probs(endpoint, texts[len(texts) // 2 :])
        _, first_half = yield from _request_log_probs(endpoint, texts[: len(texts) // 2])
        return served_name, first_half + second_half
    choices = endpoint.sort_by_index(response.choices, len(texts))
    for choice, text in zip(choices, texts, strict=True):
        tokens, log_probs = (getattr(choice.logprobs, field, None) for field in ("tokens", "token_logprobs"))
        # Some servers ignore `echo`, so that every continuation would have the same score.
        if choice.text != text or not (tokens and log_probs) or None in log_probs[1:]:
            raise InputError(f"{endpoint.url} does not echo a prompt's log-probabilities; use api=chat")
    return str(response.model), [choice.logprobs for choice in choices]
