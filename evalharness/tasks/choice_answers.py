"""Convert the answers of a multiple-choice table to choice indices."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from evalharness.common.errors import InputError
from evalharness.tasks.labels import (
    apply_label_map,
    clean_labels,
    get_label_key,
    get_text_key,
    is_missing_marker,
    match_label,
    normalize_form,
    normalize_spacing,
)

AnswerFormat = Literal["letter", "zero-based", "one-based", "text"]

_LETTER = re.compile(r"\(?([a-z])[.):]?")
_FORMAT_DESCRIPTIONS = {
    "key": "a choice key from the file",
    "letter": "a letter",
    "zero-based": "a zero-based index",
    "one-based": "a one-based index",
    "text": "a choice's text",
}


class AnswerTable(NamedTuple):
    answers: Sequence[Any]
    choices: Sequence[Sequence[str]]
    keys: Sequence[Sequence[Any]]  # per row, the choice identifiers that an answer may reference
    label_map: Mapping[str, str]


class _Row(NamedTuple):
    number: int
    answer: str
    choices: Sequence[str]
    keys: Sequence[Any]


def parse_answers(
    table: AnswerTable, answer_format: str | None, other_splits: Iterable[AnswerTable]
) -> list[int | None]:
    """Return the index of each row's correct choice, or None where the row has no answer.

    One format must match every row. If several match and disagree, `other_splits` are read to eliminate formats.
    """
    rows = _build_rows(table)
    indices = _parse_valid_formats(answer_format, rows)
    if not (formats := list(indices)):
        raise _build_mismatch_error(answer_format, rows)

    def is_ambiguous() -> bool:
        return any(indices[format_name] != indices[formats[0]] for format_name in formats)

    for other_table in other_splits if is_ambiguous() else ():
        valid_formats = _parse_valid_formats(answer_format, _build_rows(other_table))
        formats = [format_name for format_name in formats if format_name in valid_formats] or formats
    if is_ambiguous():
        formats = [format_name.replace("key", "letter") for format_name in formats]
        descriptions = " or ".join(_FORMAT_DESCRIPTIONS[format_name] for format_name in formats)
        raise InputError(
            f"every answer is valid as {descriptions}; "
            f"add --answer-format {' or '.join(formats)} (in YAML, answer_format)"
        )
    index_by_row = {row.number: index for row, index in zip(rows, indices[formats[0]], strict=True)}
    return [index_by_row.get(number) for number in range(1, len(table.answers) + 1)]


def _build_rows(table: AnswerTable) -> list[_Row]:
    """Return the rows that have an answer."""
    rows = zip(apply_label_map(clean_labels(table.answers), table.label_map), table.choices, table.keys, strict=True)
    return [
        _Row(number, answer, choices, keys[: len(choices)])
        for number, (answer, choices, keys) in enumerate(rows, 1)
        if answer and not _is_unanswered(answer, choices)
    ]


def _is_unanswered(answer: str, choices: Sequence[str]) -> bool:
    # -1 is the Hub's marker for a withheld answer.
    return (is_missing_marker(answer) or get_label_key(answer) == -1) and _match_text(answer, choices) is None


def _select_parsers(answer_format: str | None) -> dict[str, Callable[[_Row], int | None]]:
    parsers: dict[str, Callable[[_Row], int | None]] = {
        "letter": _parse_letter,
        "zero-based": lambda row: _parse_number(row, 0),
        "one-based": lambda row: _parse_number(row, 1),
        "text": lambda row: _match_text(row.answer, row.choices),
        "key": lambda row: _match_key(row.answer, tuple(map(str, row.keys))),
    }
    return {answer_format: parsers[answer_format]} if answer_format else parsers


def _parse_valid_formats(answer_format: str | None, rows: Sequence[_Row]) -> dict[str, list[int | None]]:
    """Return the choice indices under each format that matches every row."""
    indices_by_format = {}
    for format_name, parse in _select_parsers(answer_format).items():
        if len(indices := list(takewhile(lambda index: index is not None, map(parse, rows)))) == len(rows):
            indices_by_format[format_name] = indices
    # The file's keys take precedence over positions: ARC's "1" is the first choice, whatever the other numbering.
    return {
        format_name: indices
        for format_name, indices in indices_by_format.items()
        if "key" not in indices_by_format or format_name in ("key", "text")
    }


def _build_mismatch_error(answer_format: str | None, rows: Sequence[_Row]) -> InputError:
    """Return an error that names the first row that the closest format does not match."""
    failures = {
        format_name: [row for row in rows if parse(row) is None]
        for format_name, parse in _select_parsers(answer_format).items()
    }
    best_format = min(failures, key=lambda format_name: len(failures[format_name]))
    row, expected = failures[best_format][0], _FORMAT_DESCRIPTIONS[best_format]
    if not answer_format and len(failures[best_format]) == len(rows):
        expected = "a letter, an index or a choice's text"
    return InputError(
        f"row {row.number}: the answer {row.answer[:80]!r} should be {expected} that identifies one of the "
        f"row's {len(row.choices)} choices"
    )


def _parse_letter(row: _Row) -> int | None:
    letter = _LETTER.fullmatch(get_text_key(row.answer))
    return index if letter and (index := ord(letter[1]) - ord("a")) < len(row.choices) else None


def _parse_number(row: _Row, start: int) -> int | None:
    number = get_label_key(row.answer)
    return number - start if isinstance(number, int) and 0 <= number - start < len(row.choices) else None


@lru_cache(maxsize=1024)
def _match_key(answer: str, keys: tuple[str, ...]) -> int | None:
    return _match_text(answer, keys)


def _match_text(answer: str, choices: Sequence[str]) -> int | None:
    """Match under the strictest normalisation that finds a choice, since choices may differ in case alone."""
    return match_label(answer, choices, (normalize_spacing, normalize_form, get_text_key, get_label_key))
