"""Tokenizes prompts within a model's length limit."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from evalharness.backends.capabilities import Prompt
from evalharness.backends.transformers.chat import render_chat_context
from evalharness.common.arrays import count_common_prefix
from evalharness.common.errors import InputError

_SUFFIX_LENGTH = 200  # characters; far more than can affect the tokenization of the text that follows
_WORD = re.compile(r"\s*\S{1,16}")  # or 16 characters of a script without spaces


class TokenizedPrompt(NamedTuple):
    context: list[int]
    continuations: list[list[int]]
    dropped_shot_count: int = 0
    truncated: bool = False


class PromptTokenizer:
    """Limits prompts to `max_length` tokens, including continuations and `max_new_tokens` unless `is_seq2seq`."""

    def __init__(self, tokenizer: Any, max_length: int, max_new_tokens: int, is_chat: bool, is_seq2seq: bool) -> None:
        self._tokenizer, self._max_length, self._max_new_tokens = tokenizer, max_length, max_new_tokens
        self._is_chat, self._is_seq2seq = is_chat, is_seq2seq
        # A causal model's input has only the leading special tokens. A chat template already includes them.
        self._start_ids = [] if is_chat or is_seq2seq else get_leading_special_ids(tokenizer)

    def tokenize_prompts(self, prompts: Sequence[Prompt]) -> list[TokenizedPrompt]:
        tokenized_prompts = self._tokenize_untruncated(prompts)
        overlong_indices = [
            index for index, tokens in enumerate(tokenized_prompts) if not self._is_within_limit(tokens)
        ]
        dropped_count = 0
        while indices := [index for index in overlong_indices if len(prompts[index].shots) > dropped_count]:
            dropped_count += 1
            shortened_prompts = [
                prompts[index]._replace(shots=prompts[index].shots[:-dropped_count]) for index in indices
            ]
            for index, tokens in zip(indices, self._tokenize_untruncated(shortened_prompts), strict=True):
                tokenized_prompts[index] = tokens._replace(dropped_shot_count=dropped_count)
            overlong_indices = [
                index for index in overlong_indices if not self._is_within_limit(tokenized_prompts[index])
            ]
        for index in overlong_indices:
            tokenized_prompts[index] = self._truncate_question(prompts[index])
        return tokenized_prompts

    def _is_within_limit(self, prompt: TokenizedPrompt) -> bool:
        # A continuation's last token is predicted, but is never an input.
        reserved_length = 0 if self._is_seq2seq else max([self._max_new_tokens, *map(len, prompt.continuations)]) - 1
        return len(prompt.context) + reserved_length <= self._max_length

    def _truncate_question(self, prompt: Prompt) -> TokenizedPrompt:
        def tokenize_suffix(offset: int) -> TokenizedPrompt:
            return self._tokenize_untruncated([prompt._replace(shots=(), question=prompt.question[offset:])])[0]

        word_offsets = [word.start() for word in _WORD.finditer(prompt.question)]
        index = bisect_left(word_offsets, True, key=lambda offset: self._is_within_limit(tokenize_suffix(offset)))
        if index == len(word_offsets):
            raise InputError(f"the prompt exceeds max_length={self._max_length} even with its question truncated")
        return tokenize_suffix(word_offsets[index])._replace(dropped_shot_count=len(prompt.shots), truncated=True)

    def _tokenize_untruncated(self, prompts: Sequence[Prompt]) -> list[TokenizedPrompt]:
        rendered_prompts = [self._render_prompt(prompt) for prompt in prompts]
        contexts = self._tokenize_texts([text for text, _ in rendered_prompts], self._is_seq2seq and not self._is_chat)
        # A continuation is tokenized after its context's suffix: " A" may differ from "A", and may merge with it.
        suffixed_texts = [
            ("" if self._is_seq2seq else text[-_SUFFIX_LENGTH:]) + continuation
            for text, continuations in rendered_prompts
            for continuation in ("", *continuations)
        ]
        suffixed_ids, tokenized_prompts = iter(self._tokenize_texts(suffixed_texts, False)), []
        for context, (_, continuations) in zip(contexts, rendered_prompts, strict=True):
            suffix, *sequences = islice(suffixed_ids, 1 + len(continuations))
            shared_length = min((count_common_prefix(suffix, tokens) for tokens in sequences), default=len(suffix))
            if any(len(tokens) == shared_length for tokens in sequences):
                raise InputError("a choice is empty, so it has no likelihood")
            context = self._start_ids + context[: len(context) - (len(suffix) - shared_length)]
            continuation_ids = [tokens[shared_length:] for tokens in sequences]
            tokenized_prompts.append(TokenizedPrompt(context or [self._tokenizer.eos_token_id], continuation_ids))
        return tokenized_prompts

    def _render_prompt(self, prompt: Prompt) -> tuple[str, Sequence[str]]:
        """Return the context and the continuations of `prompt`, as text."""
        if not self._is_chat:
            return prompt.text, prompt.continuations
        context, spaces = render_chat_context(self._tokenizer, prompt.messages)
        if not prompt.continuations:  # a trailing space belongs to the first generated token
            return context.rstrip(" "), ()
        return context, [spaces + text.lstrip() for text in prompt.continuations]

    def _tokenize_texts(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        options = {"add_special_tokens": add_special_tokens, "return_attention_mask": False, "verbose": False}
        return self._tokenizer(texts, **options).input_ids


def get_leading_special_ids(tokenizer: Any) -> list[int]:
    encoding = tokenizer("a", return_special_tokens_mask=True)
    return encoding.input_ids[: sum(takewhile(bool, encoding.special_tokens_mask))]
