"""Identify the columns of a table that contain natural-language text."""

from collections.abc import Callable, Sequence
from typing import Any

import regex

from evalharness.common.tables import column_names
from evalharness.common.tables.column_names import PAIR_NAMES, SECOND_TEXT_NAMES, TEXT_NAMES, normalize_column_name
from evalharness.common.tables.types import Columns

_SAMPLE_SIZE = 1000
_MIN_PROSE_WORDS = 3
_MAX_CATEGORY_COUNT = 20
# A word between spaces, or two characters of a script that is written without spaces.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|(?<!\S)\p{P}*\p{L}\S*")


def _is_text_column(name: str, values: Sequence[Any]) -> bool:
    """Return whether a column could be a model's input, rather than an id, a category or other metadata."""
    key = normalize_column_name(name)
    if key in TEXT_NAMES or key in SECOND_TEXT_NAMES:
        return sum(isinstance(value, str | int | float) and value != "" for value in values) > len(values) / 2
    if key.endswith(column_names.METADATA_SUFFIXES) or column_names.is_label_name(key):
        return False
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    distinct_texts = sorted(set(texts))  # sorted, so that the sample is independent of row order
    if len(texts) <= len(values) / 2 or len(distinct_texts) <= min(_MAX_CATEGORY_COUNT, len(texts) / 2):
        return False
    sample = distinct_texts[:: len(distinct_texts) // _SAMPLE_SIZE + 1]
    return sum(len(_WORD.findall(text[:1000])) for text in sample) >= _MIN_PROSE_WORDS * len(sample)


def find_other_texts(names: Sequence[str], read_column: Callable[[str], Sequence[Any]], has_choices: bool) -> list[str]:
    """Return the `names` of text columns. If `has_choices`, an answer's text is a label and not an input."""
    candidates = (name for name in names if not (has_choices and "answer" in normalize_column_name(name)))
    return [name for name in candidates if _is_text_column(name, read_column(name))]


def find_text_columns(columns: Columns) -> list[str]:
    """Return the names of all text columns, choices included, in file order. Empty if no name is recognised."""
    if not any(columns.values()):  # a table whose header was not found has no rows
        return []
    names_by_key = {normalize_column_name(name): name for name in columns}
    choice_columns = column_names.find_choice_columns(list(columns))
    pair_keys = [key for pair in PAIR_NAMES if names_by_key.keys() >= set(pair) for key in pair]
    selected_names = {
        names_by_key[key] for key in pair_keys or [key for key in TEXT_NAMES if key in names_by_key][:1]
    } | set(choice_columns)
    # A document collection, such as a Wikipedia dump, has its text in "text" alone.
    is_collection = "text" in names_by_key and not any(map(column_names.is_label_name, names_by_key))
    if selected_names and not pair_keys:
        other_names = [name for key, name in names_by_key.items() if not is_collection or key in SECOND_TEXT_NAMES]
        selected_names.update(find_other_texts(other_names, columns.__getitem__, bool(choice_columns)))
    return [name for name in columns if name in selected_names]
