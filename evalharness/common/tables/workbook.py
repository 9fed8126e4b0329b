"""Reads the rows of an xlsx workbook's data sheet."""

import re
import zipfile
from bisect import bisect_left, bisect_right
from contextlib import closing
from pathlib import Path
from typing import Any

from evalharness.common import size_limits
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.tables.delimited import HEADER_SEARCH_ROWS, ParsedRow
from evalharness.common.tables.types import IsHeader

_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheet(path: Path, sheet_name: str | None, is_header: IsHeader) -> tuple[list[ParsedRow], str]:
    """Return the non-blank rows and the title of `sheet_name`, by default of the one visible sheet with data."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size_limits.FILE.validate_size(sum(member.file_size for member in archive.infolist()), "the workbook")
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = workbook.worksheets
        sheet = _find_named_sheet(sheets, sheet_name) if sheet_name else _find_data_sheet(sheets, is_header)
        rows = _read_rows(sheet)
        _fill_merged_cells(sheet, rows)
        return rows, sheet.title


def _find_named_sheet(sheets: list[Any], name: str) -> Any:
    for sheet in sheets:
        if sheet.title.strip().casefold() == name.strip().casefold():
            return sheet
    raise build_unknown_name_error("sheet", name, [sheet.title for sheet in sheets])


def _find_data_sheet(sheets: list[Any], is_header: IsHeader) -> Any:
    def rank_sheet(sheet: Any) -> tuple[bool, bool, bool]:
        rows = _read_rows(sheet, max_count=HEADER_SEARCH_ROWS + 1)
        is_table = sum(row.width > 1 for row in rows) > 1
        return any(is_header(row.cells) for row in rows[:-1]), is_table, bool(rows)

    ranks = {sheet: rank_sheet(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    best_rank = max(ranks.values(), default=())
    candidates = [sheet for sheet, rank in ranks.items() if rank == best_rank]
    if len(candidates) == 1:
        return candidates[0]
    titles = ", ".join(repr(sheet.title) for sheet in candidates or sheets)
    raise InputError(f"cannot infer the data sheet among {titles}; select one with --sheet")


def _read_rows(sheet: Any, max_count: int | None = None) -> list[ParsedRow]:
    sheet.reset_dimensions()  # some programs store dimensions that are too small
    rows: list[ParsedRow] = []
    width = 0
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if values.count(None) < len(values) and any(value is not None and str(value).strip() for value in values):
            rows.append(ParsedRow(row_number, ["" if value is None else value for value in values]))
            width = max(width, len(values))
        size_limits.CELLS.validate_size(max(len(rows) * width, row_number), "the sheet")
        if len(rows) == max_count:
            break
    return [ParsedRow(row.line_number, row.cells + [""] * (width - len(row.cells))) for row in rows]


def _fill_merged_cells(sheet: Any, rows: list[ParsedRow]) -> None:
    """Copy each merged range's value to its other rows. Its other columns stay blank, as a merged title is one cell."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # read-only mode has no `merged_cells`, and normal mode loads every cell
        references = _MERGED_RANGE.findall(source.read())
    row_numbers = [row.line_number for row in rows]
    for reference in references:
        column_number, first_row_number, _, last_row_number = range_boundaries(reference.decode())
        merged_rows = rows[bisect_left(row_numbers, first_row_number) : bisect_right(row_numbers, last_row_number)]
        if (
            merged_rows
            and merged_rows[0].line_number == first_row_number
            and column_number <= len(merged_rows[0].cells)
        ):
            for row in merged_rows[1:]:
                row.cells[column_number - 1] = merged_rows[0].cells[column_number - 1]
