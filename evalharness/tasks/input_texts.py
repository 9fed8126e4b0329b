"""The texts that `encode` reads: one text per line of a text file, or per row of a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalharness.common import progress, size_limits
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.files import require_path
from evalharness.common.tables.column_names import normalize_column_name
from evalharness.common.tables.data_files import detect_format, read_table
from evalharness.common.tables.text_columns import find_text_columns
from evalharness.common.tables.text_tables import detect_layout, has_text_name
from evalharness.common.text_io import read_lines
from evalharness.tasks.column_names import find_column


def read_input_texts(path: Path, column: str | None, encoding: str | None, sheet: str | None) -> list[str]:
    """Return the texts of `path`. Blank texts are kept, so that vectors align with the input."""
    size_limits.FILE.validate_size((path := require_path(path)).stat().st_size, path)
    if sheet and detect_format(path) != ".xlsx":
        raise InputError(f"--sheet requires an xlsx workbook, which {path} is not")
    if not column and detect_layout(path, encoding) == "lines":
        return read_lines(path, encoding)

    def is_header(cells: Sequence[Any]) -> bool:
        if column and not is_positional:
            return normalize_column_name(column) in map(normalize_column_name, cells)
        return has_text_name(cells)

    is_positional = bool(column and column.isdecimal())
    table = read_table(path, encoding, is_header, is_positional, sheet)
    if column:
        if (column_name := find_column(list(table.columns), column)) is None:
            raise InputError(f"{path}: {build_unknown_name_error('column', column, table.columns)}")
    elif len(text_columns := find_text_columns(table.columns)) == 1:
        [column_name] = text_columns
    else:
        quoted_names = ", ".join(repr(column_name[:30]) for column_name in (text_columns or list(table.columns))[:30])
        raise InputError(f"{path}: cannot infer which column to encode, among {quoted_names}; select one with --text")
    values = table.columns[column_name]
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(f"{path}: the column '{column_name}' should contain one text in each row")
    progress.log_message(f"Read {path.name} ({table.format_description}): {len(values):,} rows of '{column_name}'")
    return ["" if value is None else str(value) for value in values]
