"""Finds the position in a chat template at which the assistant's answer starts."""

import re
from typing import Any

_PLACEHOLDER = "EVALHARNESS0ANSWER"
_OPEN_REASONING_BLOCK = re.compile(r"([<\[])([\w:]*(?:think|thought|reason)\w*[>\]])(\s*)\Z", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"(</[\w:]+>|\[/\w+\]|<\w+\|>)\s*\Z")


def render_chat_context(tokenizer: Any, messages: list[dict[str, str]]) -> tuple[str, str]:
    """Return the text that precedes the assistant's answer, and the spaces that the answer starts with.

    The generation prompt alone does not determine that position: it can omit the prefix of an assistant turn's
    content, and it can open a reasoning block.
    """
    prompt: str = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    answered_messages = [*messages, {"role": "assistant", "content": _PLACEHOLDER}]
    turn = tokenizer.apply_chat_template(answered_messages, tokenize=False).rpartition(_PLACEHOLDER)[0] or prompt

    if block := _OPEN_REASONING_BLOCK.search(prompt):
        bracket, name, whitespace = block.groups()
        closing_tag = f"{bracket}/{name}"
        if turn.count(closing_tag) <= prompt.count(closing_tag):  # the template does not close the block itself
            if "\n" in whitespace:
                return f"{prompt}\n{closing_tag}\n\n", ""
            return prompt + closing_tag, turn[len(turn.rstrip(" ")) :]
    elif prompt.startswith(turn.rstrip()) and _CLOSING_TAG.search(prompt, len(turn.rstrip())):
        return prompt, ""  # only the generation prompt has an empty reasoning block
    context = prompt if turn.rstrip(" ") == prompt.rstrip(" ") and turn.startswith(prompt) else turn.rstrip(" ")
    return context, turn[len(context) :]
