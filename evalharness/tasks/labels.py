"""Normalise labels, and decide which spellings denote the same class."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from evalharness.common.errors import InputError, build_unknown_name_error

KeyFunction = Callable[[str], str | int]

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_INTEGER = re.compile(r"([-+]?\d{1,100})([.,]0{0,2})?")
_SCIENTIFIC = re.compile(r"[-+]?\d(\.\d+)?[eE]\+\d\d")  # as numpy.savetxt writes
_FULL_STOP = re.compile(r"(?<=\w\w)\.$")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_SEPARATOR = re.compile(r" ?([,;|/&:()]) ?")
# Typographic quotes and hyphens, the emoji variation selector, and Turkish's dotted and dotless i.
_VARIANT_CHARACTERS = str.maketrans("’‘“”‐İı", "''\"\"-ii", "\ufe0f")
# The null markers of spreadsheets, pandas and databases, which are never class names.
_NULL_MARKERS = frozenset(("#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "<na>", "\\n"))
# These markers denote a missing value among numbers or booleans, but may be a class among words: "NA" is also a region.
_MISSING_MARKERS = _NULL_MARKERS | {"na", "n/a", "n.a", "n.a.", "nan", "null", "none", "nil", "missing", *"-–—?.", "--"}


def normalize_spacing(text: str) -> str:
    """Return `text` in NFC, with single spaces and no invisible characters."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def normalize_form(text: str) -> str:
    if text.isascii():
        return " ".join(text.split())
    return normalize_spacing(unicodedata.normalize("NFKC", text)).replace("−", "-")


def get_text_key(label: str) -> str:
    """Return a key that ignores spacing, case, Unicode form and a full stop after a word."""
    folded = normalize_form(normalize_form(label).translate(_VARIANT_CHARACTERS).casefold())
    return _FULL_STOP.sub("", _SEPARATOR.sub(r"\1", folded))


def get_label_key(label: str) -> str | int:
    """Return `label` as an int if it is an integer in any notation, and otherwise `get_text_key(label)`."""
    label = normalize_form(label)
    if match := _INTEGER.fullmatch(label):
        return int(match[1])
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return int(float(label))
    return get_text_key(label)


def parse_number(label: str) -> float | None:
    label = normalize_form(label)
    return float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def is_missing_marker(label: str) -> bool:
    return get_text_key(label) in _MISSING_MARKERS


def group_equal_numbers(labels: Iterable[str | None]) -> list[list[str]]:
    """Return each group of different spellings of one number, such as `1.1` and `1.10`."""
    labels_by_value = defaultdict(list)
    for label in set(filter(None, labels)):
        if (number := parse_number(label)) is not None:
            key = number if abs(number) < 2**53 else get_label_key(label)  # floats round long integers
            labels_by_value[key].append(label)
    groups = (
        {get_text_key(label).removeprefix("+").removesuffix(".") for label in group}
        for group in labels_by_value.values()
        if len(group) > 1
    )
    return sorted(sorted(group) for group in groups if len(group) > 1)


def is_integer_and_float(spellings: Sequence[str]) -> bool:
    """Return whether `spellings` have the form `1` and `1.0`, as pandas writes integers in a column with blanks."""
    return len(spellings) == 2 and spellings[1] in (f"{spellings[0]}.0", f"{spellings[0]},0")


def select_key_function(*label_sets: Collection[str | None]) -> KeyFunction:
    """Compare numbers as text if one of `label_sets` contains codes such as `01` and `001`, and otherwise by value."""
    for labels in label_sets:
        groups = group_equal_numbers(labels)
        has_fractions = any((parse_number(label) or 0) % 1 for label in set(labels) if label)
        if groups and (has_fractions or not all(map(is_integer_and_float, groups))):
            return get_text_key
    return get_label_key


def match_label(label: str, names: Sequence[str], key_functions: Iterable[KeyFunction]) -> int | None:
    """Return the index of `label` in `names` under the first key function that matches, or None if it is ambiguous."""
    for get_key in key_functions:
        key = get_key(label)
        if matches := [index for index, name in enumerate(names) if get_key(name) == key]:
            return matches[0] if len({normalize_spacing(names[index]) for index in matches}) == 1 else None
    return None


def select_class_names(label_counts: Mapping[str, int], get_key: KeyFunction) -> list[str]:
    """Return one name for each class, sorted. Neither order nor spelling depends on the order of rows."""

    def rank_spelling(label: str) -> tuple[bool, bool, int, str, str]:
        is_unnormalized = not unicodedata.is_normalized("NFKC", label)
        return label.endswith("."), is_unnormalized, -label_counts[label], label.swapcase(), label

    names_by_key: dict[str | int, str] = {}
    for label in sorted(label_counts, key=rank_spelling):
        key = get_key(label)
        names_by_key.setdefault(key, label if parse_number(label) is None else str(key))
    return sorted(names_by_key.values(), key=lambda name: (isinstance(key := get_label_key(name), str), key, name))


def clean_labels(values: Sequence[Any], class_names: Sequence[str] | None = None) -> list[str | None]:
    """Convert `values` to text, or to None where blank. Integers index `class_names`, if the data declares them."""

    @lru_cache(maxsize=None, typed=True)
    def clean_scalar(value: Any) -> str | None:
        if class_names and isinstance(value, int):
            return class_names[value] if 0 <= value < len(class_names) else None
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        return None if is_missing else normalize_spacing(str(value)) or None

    def clean_value(value: Any) -> str | None:
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items):
            raise InputError(f"each row should have one label, but a row has {str(value)[:60]}")
        return ", ".join(sorted(set(filter(None, map(clean_scalar, items))), key=get_text_key)) or None

    return list(map(clean_scalar if {list, dict}.isdisjoint(map(type, values)) else clean_value, values))


def apply_label_map(labels: Sequence[str | None], label_map: Mapping[str, str]) -> list[str | None]:
    if not label_map:
        return list(labels)
    get_key = select_key_function(labels, label_map)
    targets = {get_key(source): normalize_spacing(target) or None for source, target in label_map.items()}
    renamed_labels = {label: label and targets.get(get_key(label), label) for label in set(labels)}
    return [renamed_labels[label] for label in labels]


def read_labels(
    values: Sequence[Any],
    class_names: Sequence[str] | None,
    label_map: Mapping[str, str],
    known_labels: Iterable[str] = (),
) -> list[str | None]:
    """Clean and rename `values`. A missing-value marker becomes None, unless it is declared as a label."""
    labels = clean_labels(values, class_names)
    keys_by_label = {label: get_text_key(label) for label in set(labels) if label and parse_number(label) is None}
    has_words = not set(keys_by_label.values()) <= {*_MISSING_MARKERS, "true", "false"}
    declared_keys = set(map(get_text_key, (*known_labels, *(class_names or ()), *label_map)))
    markers = (_NULL_MARKERS if has_words else _MISSING_MARKERS) - declared_keys
    labels = [label if label and keys_by_label.get(label) not in markers else None for label in labels]
    numbers = {parse_number(label) for label in set(labels) if label and label not in keys_by_label}
    if numbers and numbers <= {0, 1} and not (has_words or label_map):  # a spreadsheet shows TRUE for some of the 1s
        labels = [{"true": "1", "false": "0"}.get(keys_by_label.get(label or "", ""), label) for label in labels]
    return apply_label_map(labels, label_map)


def validate_label_map_keys(label_map: Mapping[str, str], labels: Sequence[str | None], require_all: bool) -> None:
    """Raise unless `labels` contain a key of `label_map`, or all of its keys if `require_all`."""
    get_key = select_key_function(labels)
    label_by_key = {get_key(label): label for label in dict.fromkeys(labels) if label}
    unknown_labels = [label for label in label_map if get_key(label) not in label_by_key]
    if unknown_labels and (require_all or len(unknown_labels) == len(label_map)):
        raise build_unknown_name_error("label in the label map", unknown_labels[0], list(label_by_key.values())[:50])
