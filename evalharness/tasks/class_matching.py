"""Match the labels of a dataset or a model to a task's classes."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from evalharness.common.arrays import Array, find_distinct
from evalharness.common.errors import InputError
from evalharness.tasks.labels import get_label_key, get_text_key, match_label, select_key_function
from evalharness.tasks.split_table import NO_LABEL

_BOOLEAN_NAMES = {True: ("true", "yes", "1"), False: ("false", "no", "0")}
_WORD_SEPARATOR = re.compile(r"(?<=\w)[\s_-]+(?=\w)")


def match_class_names(labels: Sequence[str | None], class_names: Sequence[str]) -> list[Any]:
    """Return `labels` with the spelling of `class_names`. An integer that names no class is returned as an index."""
    get_key = get_label_key if len(set(map(get_label_key, class_names))) == len(class_names) else get_text_key
    key_counts = Counter(map(get_key, class_names))  # classes that share a key, such as a and A, match only exactly
    names_by_key = {get_key(name): name for name in class_names if key_counts[get_key(name)] == 1}
    names_by_key = {
        boolean: names_by_key[word] for boolean, word, _ in _BOOLEAN_NAMES.values() if word in names_by_key
    } | names_by_key
    keys_by_label = {label: get_key(label) for label in set(labels) if label}
    converted_labels = {
        label: names_by_key.get(key, key if isinstance(key, int) else label) for label, key in keys_by_label.items()
    }
    return [converted_labels[label] if label else None for label in labels]


def match_model_labels(labels: Sequence[str], class_names: Sequence[str]) -> list[int | None]:
    """Return the class index of each of `labels`. Word separators are ignored too, as in `not_entailment`."""
    if list(labels) == list(class_names):
        return list(range(len(labels)))
    join_words = cache(lambda name: _WORD_SEPARATOR.sub("", name.strip().casefold()))
    get_key = select_key_function(*(list(map(join_words, names)) for names in (labels, class_names)))
    key_functions = str, join_words, cache(lambda name: get_key(join_words(name)))
    return [match_label(label, class_names, key_functions) for label in labels]


def get_class_indices(values: list[Any], class_names: list[str], declared_names: list[str] | None = None) -> Array:
    """Match `values` by name wherever the data has names, so that the order of its classes does not matter."""
    indices_by_name = {name: index for index, name in enumerate(class_names)}
    are_names_numeric = all(name.lstrip("-").isdigit() for name in class_names)

    def get_index(value: Any) -> int:
        if isinstance(value, float) and value.is_integer():  # a blank cell turns a column of integers into floats
            value = int(value)
        if isinstance(value, bool):  # as an index, True would select the second class, whichever that is
            value = next((name for name in class_names if name.lower() in _BOOLEAN_NAMES[value]), str(value))
        if declared_names and value is not None and 0 <= value < len(declared_names):
            value = declared_names[value]
        if str(value) in indices_by_name:
            return indices_by_name[str(value)]
        if value is None or value == NO_LABEL:
            return NO_LABEL
        if isinstance(value, int) and 0 <= value < len(class_names) and not are_names_numeric:
            return int(value)
        raise InputError(f"the label {value!r} is not one of the task's classes: {', '.join(class_names)}")

    unique_values, inverse = find_distinct(values)
    unique_indices = list(map(get_index, unique_values))
    has_marker = (NO_LABEL, NO_LABEL) in zip(unique_values, unique_indices, strict=True)
    if has_marker and not declared_names and 1 < len(set(unique_indices)) <= len(class_names):
        raise InputError(
            "-1 denotes a row with no label, but here it may be a class; if so, list the numbers in 'labels'"
        )
    return np.array(unique_indices, np.int64)[inverse]
