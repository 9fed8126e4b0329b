"""Infer whether a column of labels is categorical or continuous."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

from evalharness.common.errors import InputError
from evalharness.tasks.labels import (
    get_text_key,
    group_equal_numbers,
    is_integer_and_float,
    is_missing_marker,
    parse_number,
)

_SCORE_NAMES = ("score", "similarity", "similarityscore", "relatedness", "relatednessscore")
_GRADE_NAMES = (*_SCORE_NAMES, "rating", "stars", "grade")
_CLASS_NAMES = ("class", "category", "intent", "topic", "code")
_MAX_INTEGER_CLASS_COUNT = 20  # more distinct integers are as likely to be regression targets
_MIN_ROWS_PER_CODE = 3
_LIST_SEPARATORS = re.compile(r"[,;|]")
_WORD_SEPARATORS = re.compile(r"[ /+&]")
_KIND_HINT = "add --kind classes or --kind grades"


def are_labels_continuous(splits: Sequence[Sequence[str]], column_name: str, is_pair: bool, location: str) -> bool:
    """Return whether the labels of `splits` are regression targets, not classes. Raise if that is ambiguous."""
    label_counts = Counter(chain.from_iterable(splits))
    numbers = {label: number for label in label_counts if (number := parse_number(label)) is not None}
    number_count = sum(label_counts[label] for label in numbers)
    word_counts = {
        label: row_count
        for label, row_count in label_counts.items()
        if label not in numbers and not is_missing_marker(label)
    }
    if number_count <= sum(word_counts.values()) or column_name.endswith(_CLASS_NAMES):
        _reject_multilabel(label_counts, location)
        return False

    values = sorted(set(numbers.values()))
    has_many_values = len(values) > _MAX_INTEGER_CLASS_COUNT
    collisions = [group for split in splits for group in group_equal_numbers(split) if not is_integer_and_float(group)]
    if all(map(float.is_integer, values)) and not (column_name.endswith(_SCORE_NAMES) and (is_pair or has_many_values)):
        _reject_multilabel(label_counts, location)
        if word_counts and len(set(map(get_text_key, word_counts))) == sum(word_counts.values()):  # no word repeats
            raise InputError(
                f"{location} has numbers, but one row has '{min(word_counts)[:60]}'; correct it, rename or drop it "
                "with --label-map, or add --kind classes to score it as a class"
            )
        if has_many_values:
            raise InputError(f"{location} has {len(values)} distinct integers; {_KIND_HINT}")
        if collisions:
            first_spelling, second_spelling, *_ = collisions[0]
            raise InputError(
                f"{location} has both {first_spelling} and {second_spelling}, which may be different codes; "
                f"add --kind classes to keep them distinct, or --label-map {first_spelling}:{second_spelling} "
                "to merge them"
            )
        return False
    if column_name.endswith(_GRADE_NAMES):
        return True

    if collisions:
        first_spelling, second_spelling, *_ = collisions[0]
        raise InputError(
            f"{location} has both {first_spelling} and {second_spelling}, which may be different codes; {_KIND_HINT}"
        )
    if not is_pair and not _is_rating_scale(values):
        if not has_many_values and number_count >= _MIN_ROWS_PER_CODE * len(values):
            raise InputError(
                f"{location} has only {len(values)} different numbers, from {values[0]:g} to {values[-1]:g}, "
                f"which may be codes; {_KIND_HINT}"
            )
        # "3,12" may be a list of class indices.
        if all(part in label_counts for label in label_counts for part in label.split(",")):
            _reject_multilabel(label_counts, location, ", or --kind grades if the comma is a decimal separator")
    return True


def _is_rating_scale(values: Sequence[float]) -> bool:
    """Return whether sorted `values` lie in [-1, 1], are multiples of 0.25, or step evenly to an integer."""
    steps = [upper - lower for lower, upper in pairwise(values)]
    is_evenly_spaced = len(steps) > 1 and max(steps) - min(steps) < 0.02 and values[-1].is_integer()
    return is_evenly_spaced or all(abs(value) <= 1 for value in values) or all(value % 0.25 == 0 for value in values)


def reject_label_lists(values: Iterable[Any], location: str) -> None:
    if label_list := next((value for value in values if isinstance(value, list) and len(value) > 1), None):
        raise _build_multilabel_error(str(label_list), location)


def _reject_multilabel(labels: Collection[str], location: str, hint: str = "") -> None:
    if combination := _find_combination(labels):
        raise _build_multilabel_error(combination, location, hint)


def _build_multilabel_error(example: str, location: str, hint: str = "") -> InputError:
    return InputError(
        f"{location} has several labels in one row, as in {example[:60]!r}, and multi-label tasks are not "
        f"supported; add --kind classes to score each different value as one class{hint}"
    )


def _find_combination(labels: Collection[str]) -> str | None:
    """Return a label whose parts recur in other labels. A class such as "Food, Drink" has parts that do not."""

    def split_label(label: str, separators: re.Pattern[str]) -> frozenset[str]:
        return frozenset(filter(None, (part.strip(" []'\"") for part in separators.split(label))))

    labels_by_key = {get_text_key(label): label for label in sorted(labels)}
    parts_by_key = {key: split_label(key, _LIST_SEPARATORS) for key in labels_by_key}
    part_counts = Counter(chain.from_iterable(parts_by_key.values()))
    single_labels = {part for group in parts_by_key.values() if len(group) == 1 for part in group}
    for key, group in parts_by_key.items():
        has_recurring_parts = group & single_labels or sum(part_counts[part] > 1 for part in group) > 1
        if len(group) > 1 and (key.startswith("[") or has_recurring_parts):
            return labels_by_key[key]
        if len(words := split_label(key, _WORD_SEPARATORS)) > 1 and words <= single_labels:
            return labels_by_key[key]
    return None
