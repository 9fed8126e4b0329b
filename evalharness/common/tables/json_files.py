"""Parses columns from JSON Lines, a list of objects, pandas' orientations, or SQuAD's format."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from evalharness.common import size_limits
from evalharness.common.errors import InputError, format_error
from evalharness.common.json_io import replace_lone_surrogates
from evalharness.common.tables.column_names import TEXT_NAMES, count_known_names, normalize_column_name
from evalharness.common.tables.types import Columns, IsHeader


def parse_json_columns(text: str, is_header: IsHeader) -> Columns:
    values = _parse_values(replace_lone_surrogates(text))
    rows = _find_rows(values[0], is_header) if len(values) == 1 else values
    return build_columns(_convert_to_records(rows, is_header))


def build_columns(records: list[dict[str, Any]]) -> Columns:
    """Transpose `records`. A nested field is named with a dot, as in `choices.text`."""
    return split_object_lists(
        _merge_equivalent_columns(_transpose_records([_flatten_record(record) for record in records]))
    )


def split_object_lists(columns: Columns) -> Columns:
    """Replace each column that contains lists of objects with one column of lists for each key of the objects."""
    split_columns: Columns = {}
    for name, values in columns.items():
        if any(map(_is_object_list, values)) and all(not value or _is_object_list(value) for value in values):
            keys = dict.fromkeys(key for value in values for item in value or () for key in item)
            size_limits.CELLS.validate_size((len(split_columns) + len(keys)) * len(values), "the table")
            split_columns |= {
                f"{name}.{key}": [[item.get(key) for item in value or ()] for value in values] for key in keys
            }
        else:
            split_columns[name] = values
    return split_columns


def _transpose_records(records: list[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for record in records for name in record)
    size_limits.CELLS.validate_size(len(names) * len(records), "the table")
    return {name: [record.get(name) for record in records] for name in names}


def _merge_equivalent_columns(columns: Columns) -> Columns:
    """Merge keys such as "Text" and "text", unless a record has a value for both."""
    groups = defaultdict(list)
    for name in columns:
        groups[normalize_column_name(name)].append(name)
    for names in (sorted(names) for names in groups.values() if len(names) > 1):
        group_rows = zip(*(columns[name] for name in names), strict=True)
        rows = [[value for value in row if value is not None] for row in group_rows]
        if all(len(row) <= 1 for row in rows):
            columns[names.pop()] = [row[0] if row else None for row in rows]
            for name in names:
                del columns[name]
    return columns


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _is_nested_list(value: list[Any]) -> bool:
    return bool(value) and all(isinstance(item, list) for item in value)


def _parse_values(text: str) -> list[Any]:
    values, decoder, position, whitespace = [], json.JSONDecoder(), 0, re.compile(r"\s*")
    while (position := whitespace.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}: invalid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"invalid JSON: {format_error(error)}") from None
        values.append(value)
    return values


def _find_rows(document: Any, is_header: IsHeader) -> list[Any]:
    """Return the rows of `document`, a file's only JSON value."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if any(isinstance(value, str) and normalize_column_name(key) in TEXT_NAMES for key, value in document.items()):
        return [document]  # JSON Lines with one line
    if isinstance(data_field := document.get("data"), list):
        column_names = document.get("columns")
        return (
            _zip_with_header(data_field, column_names)
            if isinstance(column_names, list) and _is_nested_list(data_field)
            else data_field
        )
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values) and not isinstance(data_field, dict):
        if count_known_names(list(values[0])) > count_known_names(list(document)) or is_header(list(values[0])):
            return values  # keyed by row
        columns = _transpose_records(values)  # keyed by column, then by row
        return [dict(zip(document, row, strict=True)) for row in columns.values()]
    list_fields = {key: value for key, value in document.items() if isinstance(value, list)}
    table_keys = [key for key, value in list_fields.items() if _is_object_list(value)]
    if table_keys and not is_header(list(list_fields)):
        table_keys = [key for key in table_keys if is_header(list(list_fields[key][0]))] or table_keys
        if len(table_keys) > 1:
            hint = "save each list as a separate file, and pass any training file with --train"
            raise InputError(f"the file has rows under each of the keys {', '.join(map(repr, table_keys))}; {hint}")
        return list_fields[table_keys[0]]
    if isinstance(data_field, dict) and not list_fields:
        return _find_rows(data_field, is_header)
    lengths = {key: len(value) for key, value in list_fields.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns differ in length: {str(lengths)[:200]}")
    return [dict(zip(list_fields, row, strict=True)) for row in zip(*list_fields.values(), strict=True)] or [document]


def _zip_with_header(rows: list[list[Any]], header: Iterable[Any]) -> list[dict[str, Any]]:
    if len(set(names := list(map(str, header)))) < len(names):
        raise InputError(f"the column names are not unique: {str(names)[:200]}")
    for row_number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise InputError(f"row {row_number} has {len(row)} value(s), but there are {len(names)} columns")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _convert_to_records(rows: list[Any], is_header: IsHeader) -> list[dict[str, Any]]:
    if _is_nested_list(rows):
        header, rows = (rows[0], rows[1:]) if is_header(rows[0]) else (range(1, len(rows[0]) + 1), rows)
        rows = _zip_with_header(rows, header)
    if not _is_object_list(rows):
        raise InputError("expected one JSON object per row")
    try:
        return list(_extract_squad_questions(rows)) if "paragraphs" in rows[0] else rows
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the file is not in SQuAD's format: {format_error(error)}") from None


def _extract_squad_questions(articles: list[Any]) -> Iterable[dict[str, Any]]:
    for paragraph in chain.from_iterable(article["paragraphs"] for article in articles):
        for entry in paragraph["qas"]:
            record = {"id": entry.get("id"), "context": paragraph["context"], "question": entry["question"]}
            for key in ("text", "answer_start"):
                record[f"answers.{key}"] = [answer.get(key) for answer in entry.get("answers", [])]
            yield record


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    object_fields = {key: value for key, value in record.items() if isinstance(value, dict)}
    nested_fields = {f"{key}.{name}": value for key, fields in object_fields.items() for name, value in fields.items()}
    return {key: value for key, value in record.items() if key not in object_fields} | nested_fields
