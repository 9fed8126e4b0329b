"""Convert raw cell values to texts, offsets and numbers."""

import re
from collections.abc import Sequence
from typing import Any

from evalharness.common.errors import InputError
from evalharness.tasks.labels import get_label_key, is_missing_marker, parse_number

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def convert_to_text(value: Any) -> Any:
    return value if isinstance(value, str | list | dict) else "" if value is None else str(value)


def convert_to_offset(value: Any) -> Any:
    return offset if isinstance(value, str | float) and isinstance(offset := get_label_key(str(value)), int) else value


def parse_numeric_labels(labels: Sequence[str | None]) -> list[Any]:
    """Return `labels` as floats, or None where missing. Any other text is returned unchanged."""
    numbers = {label: parse_number(label) for label in dict.fromkeys(labels) if label}
    comma_labels = [label for label in numbers if "," in label]
    has_large_number = any("," not in label and abs(number or 0) >= 100 for label, number in numbers.items())
    if has_large_number and comma_labels and all(map(_THOUSANDS.fullmatch, comma_labels)):
        raise InputError(f"the comma in the label {comma_labels[0]} may separate decimals or thousands; remove it")
    converted_labels = {
        label: label if number is None and not is_missing_marker(label) else number for label, number in numbers.items()
    }
    return [converted_labels[label] if label else None for label in labels]
