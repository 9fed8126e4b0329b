"""Builds a chat model's answer instruction, and parses generated text. An ambiguous reply selects no choice."""

import re
from collections.abc import Sequence

import numpy as np

from evalharness.backends.capabilities import Prompt, Response
from evalharness.common.arrays import Array

_REASONING_BLOCK = re.compile(r"(?s)^.*</think>|^\s*<think>.*")
_PREAMBLE = re.compile(
    r"^(the )?(correct |final )?(answer|label|choice|option|score|grade|rating)( is:?|:)\s*", re.IGNORECASE
)
_MARKUP = "*_`\"'“”([ \t"
_CLAUSE_END = r"[*_`\"'“”]*\s*($|[)\]!;:]|[.,](?!\d)| [-–—(])"  # "A." names a choice; "A cat" and "3.5" do not
_MAX_UNNUMBERED_CHOICE_LENGTH = 30  # characters; longer choices are answered by number


def add_instruction(prompt: Prompt) -> Prompt:
    choices = [choice.strip() for choice in prompt.continuations]
    if not choices:
        instruction = "Reply with the answer alone, in as few words as possible."
    elif _is_numbered(prompt.continuations):
        numbered_choices = "\n".join(f"{number}. {choice}" for number, choice in enumerate(choices, 1))
        instruction = f"Which of these comes next?\n{numbered_choices}\nReply with its number alone."
    else:
        instruction = f"Reply with one of these, and nothing else: {', '.join(choices)}"
    return prompt._replace(question=f"{prompt.question}\n\n{instruction}")


def _is_numbered(choices: Sequence[str]) -> bool:
    return max(map(len, choices)) > _MAX_UNNUMBERED_CHOICE_LENGTH or any("," in choice for choice in choices)


def truncate_at_stop(response: Response[str], stop: Sequence[str]) -> Response[str]:
    end = min((response.value.find(text) for text in stop if text in response.value), default=None)
    return response._replace(value=response.value[:end].strip())


def parse_reply(response: Response[str], stop: Sequence[str]) -> Response[str]:
    """Return the answer in a chat model's `response`, up to the first of `stop`."""
    answer = truncate_at_stop(response._replace(value=_extract_answer(response.value)), stop)
    return answer._replace(unparsed=not answer.value)


def parse_scores(response: Response[str], prompt: Prompt) -> Response[Array]:
    """Return a log-likelihood of 0 for the continuation that `response` selects, and minus infinity for the others."""
    choice_index = parse_choice(response.value, prompt.continuations)
    scores = np.where(np.arange(len(prompt.continuations)) == choice_index, 0, -np.inf)
    return Response(scores, response.dropped_shot_count, response.truncated, unparsed=choice_index is None)


def remove_reasoning(reply: str) -> str:
    return _REASONING_BLOCK.sub("", reply).strip()


def _extract_answer(reply: str) -> str:
    return _PREAMBLE.sub("", remove_reasoning(reply).replace("**", "").strip())


def parse_choice(reply: str, choices: Sequence[str]) -> int | None:
    """Return the index in `choices` that `reply` starts with, or None if `reply` also contains another choice."""
    choice_names = [(choice.strip().rstrip(".").lstrip(_MARKUP), index) for index, choice in enumerate(choices)]
    answer = _extract_answer(reply).lstrip(_MARKUP)
    if all(name.isdecimal() for name, _ in choice_names):  # "4.0" and "4 out of 5" are 4
        answer = re.sub(rf"^(\d+)(\.0+(?!\d))?(( ?/ ?| out of ){choice_names[-1][0]}\b)?", r"\1", answer)
    choice_names += [(str(index + 1), index) for index in range(len(choices)) if _is_numbered(choices)]
    for name, index in sorted(choice_names, key=lambda pair: -len(pair[0])):
        if match := re.match(f"(?im){re.escape(name)}{_CLAUSE_END}", answer):
            other_names = [other_name for other_name, other_index in choice_names if other_index != index]
            pattern = "|".join(f"(?{'i' * (len(text) > 1)}:{re.escape(text)})" for text in other_names) or "(?!)"
            return None if re.search(rf"(?m)(?<![\w.'])({pattern}){_CLAUSE_END}", answer[match.end() :]) else index
    return None
