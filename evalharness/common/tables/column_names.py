"""Conventional column names, and their normalisation."""

import re
from collections.abc import Sequence
from itertools import chain, takewhile
from string import ascii_lowercase
from typing import Any

# Names that identify a column's role, in the form that `normalize_column_name` returns.
LABEL_NAMES = (
    *("label", "goldlabel", "labels", "class", "category", "target", "sentiment", "polarity", "intent", "topic"),
    *("rating", "stars", "score", "similarity", "similarityscore", "relatedness", "relatednessscore"),
    *("isduplicate", "quality"),
)
TEXT_NAMES = (
    *("text", "sentence", "review", "reviewtext", "content", "body", "message", "comment", "tweet", "document"),
    *("utterance", "question"),
)
PAIR_NAMES = (
    *((stem + left, stem + right) for stem in ("sentence", "text", "question", "word") for left, right in ("12", "ab")),
    *(("premise", "hypothesis"), ("question", "sentence"), ("question", "passage"), ("query", "passage")),
    *((stem, f"{stem}{suffix}") for stem in ("sentence", "text") for suffix in ("pair", "2", "b")),
    ("1string", "2string"),
)
QUESTION_NAMES = ("question", "question.stem", "questionstem")
CONTEXT_NAMES = ("context", "passage", "article", "paragraph", "story")
# In order of precedence: a file may have both an answer's key and its text.
ANSWER_NAMES = ("answerkey", "answer", "correctanswer", "correctoption", "correct", "answeridx", "answerindex")
# Names that suggest a second input in addition to a recognised text column.
SECOND_TEXT_NAMES = (
    *CONTEXT_NAMES,
    *("answer", "response", "reply", "query", "prompt", "premise", "hypothesis", "claim", "evidence", "aspect"),
)
METADATA_SUFFIXES = (
    *("name", "author", "user", "annotator", "location", "address", "date", "time", "timezone", "url", "source"),
    *("note", "notes", "remarks", "explanation", "rationale", "reason", "solution"),
)
_KNOWN_NAMES = set(chain(LABEL_NAMES, TEXT_NAMES, QUESTION_NAMES, ANSWER_NAMES[:3], *PAIR_NAMES))
_CHOICE_LIST_NAMES = ("choices", "options", "choices.text", "options.text", "question.choices.text")
_CHOICE_PREFIXES = ("", "choice", "option", "answer", "choices.", "options.")


def normalize_column_name(name: Any) -> str:
    """Return the canonical form of `name`: "Gold Label", "gold_label" and " gold-label" are equal."""
    return re.sub(r"[\s_\-#]+", "", str(name).casefold())


def is_label_name(name: str) -> bool:
    return normalize_column_name(name).endswith(LABEL_NAMES)


def count_known_names(cells: Sequence[Any]) -> int:
    return len(_KNOWN_NAMES.intersection(map(normalize_column_name, cells)))


def find_choice_columns(names: Sequence[str]) -> list[str]:
    """Return the `names` of the columns that store choices: one list column, one column per choice, or none."""
    names_by_key = {normalize_column_name(name): name for name in names}
    if names_by_key.keys().isdisjoint(QUESTION_NAMES):
        return []
    if list_columns := [names_by_key[key] for key in _CHOICE_LIST_NAMES if key in names_by_key]:
        return list_columns[:1]
    for prefix in _CHOICE_PREFIXES:
        # Bare numbers are not choices: they name the columns whose header cell is blank.
        for suffixes in (ascii_lowercase, *([range(27), range(1, 27)] if prefix else [])):
            keys = list(takewhile(names_by_key.__contains__, (f"{prefix}{suffix}" for suffix in suffixes)))
            if len(keys) > 1:
                return [names_by_key[key] for key in keys]
    return []
