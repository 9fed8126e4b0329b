"""Extracts the texts of a table or a JSON Lines stream, for corpora and `encode`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError
from evalharness.common.json_io import replace_lone_surrogates
from evalharness.common.tables import column_names
from evalharness.common.tables.column_names import PAIR_NAMES, count_known_names, normalize_column_name
from evalharness.common.tables.data_files import detect_format, read_table
from evalharness.common.tables.delimited import HEADER_SEARCH_ROWS, split_rows
from evalharness.common.tables.json_files import build_columns
from evalharness.common.tables.text_columns import find_text_columns
from evalharness.common.tables.types import Columns
from evalharness.common.text_io import open_text

_SAMPLE_CHARACTERS = 1 << 16
_MAX_RECORD_CHARACTERS = 1 << 26
_RECORD_BATCH_SIZE = 200
_MAX_NAME_WORDS = 3


def has_text_name(cells: Sequence[Any]) -> bool:
    """Return whether `cells` are a header that names a text column."""
    keys = set(map(normalize_column_name, cells))
    has_pair = any(keys >= set(pair) for pair in PAIR_NAMES)
    if not has_pair and keys.isdisjoint(column_names.TEXT_NAMES + column_names.QUESTION_NAMES):
        return False
    # A data row may have the label "question", but it also has a text.
    return count_known_names(cells) > 1 or all(map(_is_short_name, cells))


def _is_short_name(cell: Any) -> bool:
    return len(str(cell).split()) <= _MAX_NAME_WORDS


def detect_layout(path: Path, encoding: str | None = None) -> str:
    """Return "lines" for one text per line, "records" for JSON Lines, or "table" for a file parsed in memory."""
    suffix = detect_format(path)
    if suffix in ("", ".xlsx", ".parquet"):
        return "table" if suffix else "lines"
    with open_text(path, encoding) as file:
        if "json" in suffix:
            return "records" if _is_json_lines(iter(lambda: file.readline(_MAX_RECORD_CHARACTERS), "")) else "table"
        top_lines = file.read(_SAMPLE_CHARACTERS).split("\n")[: HEADER_SEARCH_ROWS + 1]
    # Without quotes, as the sample may end inside a quoted cell.
    rows = split_rows("\n".join(top_lines).replace('"', ""), has_text_name)
    if suffix == ".txt":
        cells = rows[0].cells if rows else []
        return "table" if count_known_names(cells) > 1 and all(map(_is_short_name, cells)) else "lines"
    is_delimited = sum(len(row.cells) > 1 for row in rows) > 0.9 * len(rows)
    return "table" if is_delimited or any(has_text_name(row.cells) for row in rows) else "lines"


def _is_json_lines(lines: Iterable[str]) -> bool:
    lines = filter(str.strip, lines)
    first_line, second_line = next(lines, "").strip(), next(lines, "")
    return first_line.startswith("{") and first_line.endswith("}") and second_line.lstrip().startswith("{")


def read_table_texts(path: Path) -> Iterator[str]:
    """Yield every text of the table at `path`, row by row."""
    columns = read_table(path, None, has_text_name, is_header_optional=False).columns
    for row in zip(*(columns[name] for name in _require_text_columns(columns, str(path))), strict=True):
        yield from _flatten_cells(row)


def stream_record_texts(lines: Iterable[str], path: Path) -> Iterator[str]:
    """Yield the texts of JSON `lines`. The first record's fields and first batch's values select the columns."""
    text_columns: list[str] = []
    records = ((number, _parse_record(line, number, path)) for number, line in enumerate(lines, 1) if line.strip())
    for batch in batched(records, _RECORD_BATCH_SIZE):
        if not text_columns:
            columns, first_fields = build_columns([record for _, record in batch]), build_columns([batch[0][1]])
            sample = {name: values for name, values in columns.items() if name in first_fields}
            text_columns = _require_text_columns(sample, f"{path}, line {batch[0][0]}")
        for line_number, record in batch:
            if not (cells := _select_fields(record, text_columns)):
                raise InputError(
                    f"{path}, line {line_number}: each line should be a JSON object with '{text_columns[0]}'"
                )
            yield from _flatten_cells(cells)


def _select_fields(record: dict[str, Any], text_columns: Sequence[str]) -> list[Any]:
    try:
        return [record[name] for name in text_columns]
    except KeyError:  # a nested or optional field, or a key in another case
        fields = {normalize_column_name(name): values[0] for name, values in build_columns([record]).items()}
        return [fields[key] for key in map(normalize_column_name, text_columns) if key in fields]


def _parse_record(line: str, line_number: int, path: Path) -> dict[str, Any]:
    try:
        record = json.loads(replace_lone_surrogates(line) if "\\u" in line else line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{path}, line {line_number}: each line should be a JSON object")
    return record


def _require_text_columns(columns: Columns, location: str) -> list[str]:
    if text_columns := find_text_columns(columns):
        return text_columns
    listing = ", ".join(repr(name[:30]) for name in list(columns)[:30])
    raise InputError(
        f"{location}: cannot infer the text column among {listing}; "
        "rename the column to 'text', or save one text per line in a .txt file"
    )


def _flatten_cells(cells: Iterable[Any]) -> Iterator[str]:
    for cell in cells:
        for value in cell if isinstance(cell, list) else [cell]:
            if value is not None:
                yield str(value)
