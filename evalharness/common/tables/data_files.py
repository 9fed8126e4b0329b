"""Parses a user's data file into named columns."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from evalharness.common import size_limits
from evalharness.common.errors import InputError, format_error
from evalharness.common.files import require_path
from evalharness.common.tables.delimited import HEADER_SEARCH_ROWS, ParsedRow, split_rows
from evalharness.common.tables.json_files import parse_json_columns, split_object_lists
from evalharness.common.tables.types import Columns, IsHeader
from evalharness.common.tables.workbook import read_sheet
from evalharness.common.text_io import decode_file

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
_BINARY_FORMATS = {".parquet": "Parquet file", ".xlsx": "xlsx workbook"}
_TOTALS = re.compile(r"(grand )?(totals?|sum|average):? [-\d., ]*\d", re.IGNORECASE)


class ParsedTable(NamedTuple):
    columns: Columns
    format_description: str  # for log messages: the encoding, the sheet title, or "Parquet"
    classes: dict[str, list[str]] = {}  # noqa: RUF012


def detect_format(path: str | Path) -> str:
    """Return the data file suffix of `path`, ignoring a compression suffix, or "" if it has none."""
    name = re.sub(r"\.(gz|bz2|zip)$", "", str(path).lower())
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def read_table(
    path: Path, encoding: str | None, is_header: IsHeader, is_header_optional: bool, sheet: str | None = None
) -> ParsedTable:
    """Parse `path`. If `is_header_optional` and no row satisfies `is_header`, the columns are numbered from 1."""
    suffix, path = detect_format(path), require_path(path)
    if not suffix:
        raise InputError(f"{path}: the file suffix should be one of {', '.join(SUFFIXES)}")
    text, description = ("", "") if suffix in _BINARY_FORMATS else decode_file(path, encoding)
    try:
        if suffix == ".parquet":
            return _read_parquet(path)
        if "json" in suffix:
            return ParsedTable(parse_json_columns(text, is_header), description)
        if suffix == ".xlsx":
            rows, title = read_sheet(path, sheet, is_header)
            description = f"sheet '{title}'"
        else:
            rows = split_rows(text, is_header)
        return ParsedTable(_convert_to_columns(rows, is_header, is_header_optional), description)
    except InputError as error:
        raise InputError(f"{path}{',' if str(error).startswith('line ') else ':'} {error}") from None
    except Exception as error:  # pyarrow and openpyxl raise exceptions of any type for a corrupt file
        if suffix not in _BINARY_FORMATS:
            raise
        raise InputError(f"{path}: not a valid {_BINARY_FORMATS[suffix]}: {format_error(error)}") from None


def _convert_to_columns(rows: list[ParsedRow], is_header: IsHeader, is_header_optional: bool) -> Columns:
    if not rows:
        raise InputError("the file is empty")
    header_index = next((index for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]) if is_header(row.cells)), None)
    has_header = header_index is not None
    if header_index is None:  # skip title rows, which have one cell
        header_index = next((index for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]) if row.width > 1), 0)
    first_row, *rows = rows[header_index:]
    if has_header and rows and all(_has_row_number(row, first_row) for row in rows):
        first_row = first_row._replace(cells=["", *first_row.cells])
    column_names = [str(cell).strip() or str(column_number) for column_number, cell in enumerate(first_row.cells, 1)]
    if not has_header and is_header_optional:
        column_names, rows = (
            [str(column_number) for column_number in range(1, len(column_names) + 1)],
            [first_row, *rows],
        )
    elif not has_header:  # the caller reports `column_names` in an error, which a ragged row must not pre-empt
        rows = []
    size_limits.CELLS.validate_size(len(column_names) * len(rows), "the table")
    min_width, max_width = first_row.width, first_row.width if has_header else len(column_names)
    for row in rows:
        if len(row.cells) < min_width or (len(row.cells) > max_width and row.width > max_width):
            raise InputError(
                f"line {row.line_number}: the row has {max(row.width, min(len(row.cells), min_width))} cell(s), but "
                f"line {first_row.line_number} has {min_width}; quote any text that contains the delimiter or a newline"
            )
    if has_header:  # concatenated files repeat their header
        rows = [row for row in rows if row.cells != first_row.cells]
    if rows and _TOTALS.fullmatch(" ".join(map(str, rows[-1].cells)).strip()):
        hint = "delete it, or move it up if it is data"
        raise InputError(f"line {rows[-1].line_number} appears to be a row of totals; {hint}")
    columns: Columns = {}
    for index, name in enumerate(column_names):
        unique_name = name if name not in columns else f"{name} "  # selecting a duplicate name is an error
        columns[unique_name] = [row.cells[index] if index < len(row.cells) else "" for row in rows]
    return columns


def _has_row_number(row: ParsedRow, header: ParsedRow) -> bool:
    """Return whether `row` starts with a row number that has no cell in `header`, as R writes it."""
    return len(row.cells) == len(header.cells) + 1 and str(row.cells[0]).isdecimal()


def _read_parquet(path: Path) -> ParsedTable:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(path)
    size_limits.CELLS.validate_size(metadata.num_rows * metadata.num_columns, "the table")
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    size_limits.FILE.validate_size(sum(row_group.total_byte_size for row_group in row_groups), "the file")
    table = pq.read_table(path)
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {name: spec["names"] for name, spec in features.items() if isinstance(spec, dict) and "names" in spec}
    return ParsedTable(split_object_lists(table.flatten().to_pydict()), "Parquet", classes)
