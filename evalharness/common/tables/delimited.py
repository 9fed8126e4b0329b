"""Parses CSV and TSV with an unknown delimiter and quoting convention."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from evalharness.common.errors import InputError
from evalharness.common.tables.types import IsHeader

HEADER_SEARCH_ROWS = 20
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"  # for a single-column table, whose texts may contain any delimiter
_SAMPLE_CHARACTERS = 1 << 18
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


class ParsedRow(NamedTuple):
    line_number: int
    cells: list[Any]

    @property
    def width(self) -> int:
        """The number of cells, excluding trailing blank cells."""
        return next((index + 1 for index in reversed(range(len(self.cells))) if str(self.cells[index]).strip()), 0)


def split_rows(text: str, is_header: IsHeader) -> list[ParsedRow]:
    """Return the non-blank rows of `text`."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    delimiter, skip_spaces = _detect_dialect(text[:_SAMPLE_CHARACTERS], is_header)
    parse_unquoted = cache(partial(_parse_rows, text, delimiter, csv.QUOTE_NONE, skipinitialspace=skip_spaces))
    if '"' not in text:
        return parse_unquoted()

    def find_quoted_cells() -> Iterator[str]:
        return (cell for row in parse_unquoted() for cell in row.cells if '"' in cell)

    # TSV files often have no quoting, so a quote at the start of a text would merge the following rows into it.
    is_tsv = delimiter == "\t"
    if is_tsv and _is_rectangular(parse_unquoted()) and not all(map(_QUOTED_CELL.fullmatch, find_quoted_cells())):
        return parse_unquoted()
    try:
        rows = _parse_rows(text, delimiter, csv.QUOTE_MINIMAL, skipinitialspace=skip_spaces, strict=True)
        _reject_merged_rows(rows, delimiter)
    except InputError:
        if is_tsv or (_is_rectangular(parse_unquoted()) and not any(map(_QUOTED_CELL.fullmatch, find_quoted_cells()))):
            return parse_unquoted()
        raise
    return rows


def _detect_dialect(sample: str, is_header: IsHeader) -> tuple[str, bool]:
    """Return the delimiter of `sample`, and whether a space follows it, as in "text, label"."""
    scores = {candidate: _score_delimiter(sample, candidate, is_header) for candidate in _DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    if not scores[delimiter][0] and is_header([line.strip(' "') for line in sample.lstrip().splitlines()[:1]]):
        delimiter = _NO_DELIMITER
    top_rows = _parse_rows(sample, delimiter, csv.QUOTE_NONE)[:HEADER_SEARCH_ROWS]
    header = next((row.cells for row in top_rows if is_header([cell.strip(' "') for cell in row.cells])), [""])
    return delimiter, delimiter != "\t" and header[-1].startswith(" ")


def _reject_merged_rows(rows: list[ParsedRow], delimiter: str) -> None:
    """Raise `InputError` if two unescaped quotes have merged several rows into one cell, which is still valid CSV."""
    label_counts = Counter(row.cells[-1].strip() for row in rows)
    for row in rows:
        for cell in (cell for cell in row.cells if "\n" in cell or "\r" in cell):
            lines = cell.splitlines()[:-1]
            labels = [line.rpartition(delimiter)[2].strip() if delimiter in line else "" for line in lines]
            if labels and all(label and label_counts[label] > 2 for label in labels):
                raise InputError(
                    f"line {row.line_number}: a quoted cell spans {len(labels)} more line(s) that end in a label; "
                    'close the quote, or escape it as "" in a quoted cell'
                )


def _parse_rows(text: str, delimiter: str, quoting: Any, **options: Any) -> list[ParsedRow]:
    # StringIO would allocate four bytes per character.
    source = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="")
    reader = csv.reader(source, delimiter=delimiter, quoting=quoting, **options)
    rows, line_number = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(ParsedRow(line_number, cells))
            line_number = reader.line_num + 1
    except csv.Error:
        hint = 'escape a quote in a quoted cell as ""'
        raise InputError(f"line {line_number}: a quote is not closed at the end of its cell; {hint}") from None
    return rows


def _score_delimiter(sample: str, delimiter: str, is_header: IsHeader) -> tuple[bool, float]:
    """Return whether `delimiter` yields a header, and the fraction of rows that have the most common cell count."""
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    rows = _parse_rows(sample, delimiter, quoting, skipinitialspace=True)
    cell_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    has_header = any(len(row.cells) > 1 and is_header(row.cells) for row in rows[:HEADER_SEARCH_ROWS])
    return has_header, max(cell_counts.values(), default=0) / max(len(rows), 1)


def _is_rectangular(rows: list[ParsedRow]) -> bool:
    """Return whether all `rows` below the title and header have the same cell count."""
    header_index = next((index for index, row in enumerate(rows) if row.width > 1), 0)
    return len({len(row.cells) for row in rows[header_index + 1 :]}) <= 1
